BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE announcements (
	incident INTEGER NOT NULL, 
	needs_person BOOLEAN NOT NULL, 
	ended BOOLEAN NOT NULL, held BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (incident)
);
CREATE TABLE benchings (
	node TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	devices INTEGER NOT NULL, 
	began DOUBLE NOT NULL, 
	ended DOUBLE NOT NULL, 
	PRIMARY KEY (node, ended)
)
 WITHOUT ROWID

;
CREATE TABLE cluster (
	id INTEGER NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cluster" VALUES(1,'{"repeat_policy":{"threshold":3,"window":86400,"release_after":null},"admissions":[1800000000.0],"admitted":{"node-1":1800000000.0}}');
CREATE TABLE faults (
	id TEXT NOT NULL, 
	node TEXT NOT NULL, 
	code TEXT NOT NULL, 
	level TEXT NOT NULL, 
	opened DOUBLE NOT NULL, 
	closed DOUBLE, 
	span TEXT NOT NULL, sort_key TEXT DEFAULT '' NOT NULL, words TEXT DEFAULT '' NOT NULL, breakdown BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "faults" VALUES('d32fc1ed35a207738ff80c75','node-1','E1','SeparateNPU',1800000000.0,NULL,'{"node":"node-1","source":"device-plugin","fault":{"code":"E1","level":"SeparateNPU","unit":"1","since":1800000000.0},"opened":1800000000.0}','node-000000000001','e1:',1);
CREATE TABLE incidents (
	id INTEGER NOT NULL, 
	job TEXT NOT NULL, 
	node TEXT NOT NULL, 
	opened DOUBLE NOT NULL, 
	closed DOUBLE, 
	action TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	needs_person BOOLEAN NOT NULL, 
	stopped_job BOOLEAN NOT NULL, 
	devices INTEGER NOT NULL, 
	category TEXT NOT NULL, 
	faulty_node TEXT NOT NULL, 
	began DOUBLE NOT NULL, 
	decided DOUBLE NOT NULL, 
	ended DOUBLE NOT NULL, 
	incident TEXT NOT NULL, would_replace INTEGER DEFAULT 0 NOT NULL, namespace TEXT DEFAULT '' NOT NULL, sort_key TEXT DEFAULT '' NOT NULL, slowed DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "incidents" VALUES(1,'llm','node-1',1800000000.0,1800000000.0,'retry','recovered',0,1,4,'process or pod failure','',1800000000.0,1800000000.0,1800000000.0,'{"id":1,"opened":1800000000.0,"cause":"the job reports a memory fault on rank 2","job":"llm","job_name":"default/llm","node":"node-1","devices":4,"evidence":[{"at":1800000000.0,"text":"the job reports a memory fault on rank 2","node":"node-1","pod":"llm-1"}],"action":"retry","rule":"retryable-fault","reason":"The step is redone, since the fault on rank 2 is retryable.","decided":1800000000.0,"resumed":1800000000.0,"outcome":"recovered","closed":1800000000.0}',0,'default','default/llm',NULL);
INSERT INTO "incidents" VALUES(2,'llm','node-1',1800000000.0,NULL,'reschedule-pod','open',0,1,4,'device fault E1','node-1',1800000000.0,1800000000.0,1.0e+18,'{"id":2,"opened":1800000000.0,"cause":"device 1 of node-1 has fault E1 (needs repair)","job":"llm","job_name":"default/llm","node":"node-1","devices":4,"began":1800000000.0,"evidence":[{"at":1800000000.0,"text":"device 1 of node-1 has fault E1 (needs repair)","node":"node-1","pod":"llm-1","fault":{"code":"E1","level":"SeparateNPU","unit":"1","since":1800000000.0},"origin":"device-plugin"},{"at":1800000000.0,"text":"the job reports a fault on rank 3","node":"node-1","pod":"llm-1"}],"action":"reschedule-pod","rule":"process-recovery","reason":"Rescheduling 1 of at most 3 replaces pod llm-1, because device 1 of node-1 has fault E1 (needs repair) and process-level recovery keeps the others alive.","decided":1800000000.0}',0,'default','default/llm',NULL);
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	namespace TEXT NOT NULL, 
	name TEXT NOT NULL, 
	status TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	finished DOUBLE, 
	"view" TEXT NOT NULL, 
	record TEXT, sort_key TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES('llm','default','llm','recovering',1800000000.0,NULL,'{"spec":{"id":"llm","namespace":"default","name":"llm","kind":"AscendJob","size":2,"policy":{"framework":"pytorch","process_recovery":true,"strategies":["recover","retry","dump"],"eviction":"grace","retries":3}},"status":"recovering","created":1800000000.0,"reason":"device 1 of node-1 has fault E1 (needs repair)","phase":"deciding","started":1800000000.0,"pods_up":2,"devices":4,"reschedulings":1,"budget":3,"client":{"role":"taskd","registered":1800000000.0,"connected":true},"incident":2}','{"spec":{"id":"llm","namespace":"default","name":"llm","kind":"AscendJob","size":2,"policy":{"framework":"pytorch","process_recovery":true,"strategies":["recover","retry","dump"],"eviction":"grace","retries":3}},"created":1800000000.0,"started":1800000000.0,"incident":2,"last_incident":2,"suspects":[{"node":"node-1","fault":{"code":"E1","level":"SeparateNPU","unit":"1","since":1800000000.0},"received":1800000000.0}],"episode":{"began":1800000000.0,"force":false,"reason":"Rescheduling 1 of at most 3 replaces pod llm-1, because device 1 of node-1 has fault E1 (needs repair) and process-level recovery keeps the others alive.","doomed":{"llm-1#2":false},"names":["llm-1"],"ranks":[1],"last_deletion":1800000000.0},"reschedulings":1,"restart_file":{"type":"RestartFile","job":{"id":"llm","namespace":"default","name":"llm"},"ranks":[2,3]},"drivers":{"mindcluster":{"client":{"role":"taskd","registered":1800000000.0,"reads_restart_file":false},"leader":["llm-0#1",0],"leader_state":{},"flow":{"type":"Recovery","id":"18FAE27693B40000-0D45F5EDAF0B4B0A1BFCC1B5B639D90E","phase":"deciding","entered":1800000001.0,"configured":["recover","retry","dump"],"staying":[],"replace_by":1800000271.0,"dismissed":[1]},"faults":{"ranks":{"3":1},"pods":{"1":{"uid":"llm-1#2","name":"llm-1","node":"node-1","hardware":true,"must_leave":true}},"first_at":1800000000.0,"reported":true,"doomed":[3],"last_hardware_at":1800000000.0,"told":[2,3]},"seen_hardware":[["llm-1#2",3,1]],"mailbox":{"question":{"kind":"global","id":"18FAE27693B40000-0D45F5EDAF0B4B0A1BFCC1B5B639D90E","ranks":[[2,1],[3,1]],"pods":[1],"ends_pods":true},"question_written":true,"last":{"kind":"global","id":"18FAE27693B40000-0D45F5EDAF0B4B0A1BFCC1B5B639D90E"},"last_at":1800000001.0,"last_answered":false},"signal_ids":2}},"retry_reports":{"2":[0,1800000000.0]},"leaving":{"llm-1#2":1800000001.0}}','default/llm');
CREATE TABLE journal (
	id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	kind TEXT NOT NULL, 
	text TEXT NOT NULL, 
	incident BIGINT, 
	job TEXT NOT NULL, 
	node TEXT NOT NULL, words TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "journal" VALUES(1,1800000000.0,'job','the job is running',NULL,'llm','',NULL);
INSERT INTO "journal" VALUES(2,1800000000.0,'job','a client registered as ''taskd''',NULL,'llm','',NULL);
INSERT INTO "journal" VALUES(3,1800000000.0,'evidence','the job reports a memory fault on rank 2',1,'llm','node-1','thejobreportsamemoryfaultonrank2');
INSERT INTO "journal" VALUES(4,1800000000.0,'phase','stopping',1,'llm','',NULL);
INSERT INTO "journal" VALUES(5,1800000000.0,'signal','sent stop for rank 2',1,'llm','',NULL);
INSERT INTO "journal" VALUES(6,1800000000.0,'report','the client reports on stopping: ok',1,'llm','',NULL);
INSERT INTO "journal" VALUES(7,1800000000.0,'phase','assessing',1,'llm','',NULL);
INSERT INTO "journal" VALUES(8,1800000000.0,'phase','deciding',1,'llm','',NULL);
INSERT INTO "journal" VALUES(9,1800000000.0,'signal','sent global for rank 2',1,'llm','',NULL);
INSERT INTO "journal" VALUES(10,1800000000.0,'report','the client reports that it offers retry, recover, downgrade, dump, exit',1,'llm','',NULL);
INSERT INTO "journal" VALUES(11,1800000000.0,'decision','The step is redone, since the fault on rank 2 is retryable.',1,'llm','',NULL);
INSERT INTO "journal" VALUES(12,1800000000.0,'phase','repairing',1,'llm','',NULL);
INSERT INTO "journal" VALUES(13,1800000000.0,'signal','sent retry for rank 2, naming pod llm-1',1,'llm','',NULL);
INSERT INTO "journal" VALUES(14,1800000000.0,'report','the client reports on the strategy: ok',1,'llm','',NULL);
INSERT INTO "journal" VALUES(15,1800000000.0,'phase','idle',1,'llm','',NULL);
INSERT INTO "journal" VALUES(16,1800000000.0,'outcome','training has gone on',1,'llm','',NULL);
INSERT INTO "journal" VALUES(17,1800000000.0,'report','public fault 220001001 of CCAE is raised on node node-0',NULL,'','node-0',NULL);
INSERT INTO "journal" VALUES(18,1800000000.0,'operator','ops isolated the node for 60 min: new firmware',NULL,'','node-0',NULL);
INSERT INTO "journal" VALUES(19,1800000000.0,'node','it is isolated: device 1 of node-1 has fault E1 (needs repair)',NULL,'','node-1',NULL);
INSERT INTO "journal" VALUES(20,1800000000.0,'evidence','device 1 of node-1 has fault E1 (needs repair) (from device-plugin)',2,'llm','node-1','device1ofnode-1hasfaulte1(needsrepair)(fromdevice-plugin)');
INSERT INTO "journal" VALUES(21,1800000000.0,'decision','Rescheduling 1 of at most 3 replaces pod llm-1, because device 1 of node-1 has fault E1 (needs repair) and process-level recovery keeps the others alive.',2,'llm','',NULL);
INSERT INTO "journal" VALUES(22,1800000000.0,'evidence','the job reports a fault on rank 3',2,'llm','node-1','thejobreportsafaultonrank3');
INSERT INTO "journal" VALUES(23,1800000000.0,'phase','stopping',2,'llm','',NULL);
INSERT INTO "journal" VALUES(24,1800000000.0,'signal','sent stop for rank 3',2,'llm','',NULL);
INSERT INTO "journal" VALUES(25,1800000001.0,'report','the client reports on stopping: ok',2,'llm','',NULL);
INSERT INTO "journal" VALUES(26,1800000001.0,'phase','assessing',2,'llm','',NULL);
INSERT INTO "journal" VALUES(27,1800000001.0,'phase','deciding',2,'llm','',NULL);
INSERT INTO "journal" VALUES(28,1800000001.0,'signal','sent global for ranks 2, 3, naming pod llm-1',2,'llm','',NULL);
CREATE TABLE lease (
	id INTEGER NOT NULL, 
	term BIGINT NOT NULL, 
	holder TEXT NOT NULL, 
	expires DOUBLE NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (term)
);
CREATE TABLE node_memories (
	name TEXT NOT NULL, 
	memory TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "node_memories" VALUES('node-0','{"public":{"CCAE/fault-0001":{"fault":{"sender":"CCAE","id":"fault-0001","kind":"NPU","code":"220001001","level":"SeparateNPU","devices":["7"],"since":1800000000.0},"stored":1800000000.0}},"holds":[{"word":{"who":"ops","why":"new firmware","since":1800000000.0,"until":1800003600.0}}]}');
INSERT INTO "node_memories" VALUES('node-1','{"lifecycle":{"phase":"isolated","reason":"device 1 of node-1 has fault E1 (needs repair)","since":1800000000.0}}');
CREATE TABLE nodes (
	name TEXT NOT NULL, 
	devices INTEGER NOT NULL, 
	withheld BOOLEAN NOT NULL, 
	needs_person BOOLEAN NOT NULL, 
	health TEXT NOT NULL, 
	"view" TEXT NOT NULL, unenforced BOOLEAN DEFAULT 0 NOT NULL, planned_work BOOLEAN DEFAULT 0 NOT NULL, in_repair BOOLEAN DEFAULT 0 NOT NULL, spare TEXT DEFAULT '' NOT NULL, unseen BOOLEAN DEFAULT 0 NOT NULL, sort_key TEXT DEFAULT '' NOT NULL, address TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "nodes" VALUES('node-0',0,1,0,'unknown','{"name":"node-0","health":"unknown","reason":"nothing reports on its devices","facts":{},"findings":[{"fault":{"code":"","level":"PreSeparateFault","part":"host","component":"System","since":1800000000.0,"message":"ops isolated the node for 60 min: new firmware"},"source":"operator","received":1800000000.0,"stops_jobs":false}],"in_use":["1","0"],"public":[{"sender":"CCAE","id":"fault-0001","kind":"NPU","code":"220001001","level":"SeparateNPU","devices":["7"],"since":1800000000.0}],"holds":[{"word":{"who":"ops","why":"new firmware","since":1800000000.0,"until":1800003600.0}}],"lifecycle":{},"closed":"held by ops: new firmware","has_joined":true}',0,0,0,'',0,'node-000000000000','');
INSERT INTO "nodes" VALUES('node-1',0,1,0,'faulty','{"name":"node-1","health":"faulty","reason":"device 1 of node-1 has fault E1 (needs repair)","facts":{},"reports":{"device-plugin":{"faults":[{"code":"E1","level":"SeparateNPU","unit":"1","since":1800000000.0}]}},"findings":[{"fault":{"code":"E1","level":"SeparateNPU","unit":"1","since":1800000000.0},"source":"device-plugin","received":1800000000.0,"stops_jobs":true,"unusable":true}],"in_use":["1","0"],"lifecycle":{"phase":"isolated","reason":"device 1 of node-1 has fault E1 (needs repair)","since":1800000000.0},"closed":"device 1 of node-1 has fault E1 (needs repair)","has_joined":true}',0,0,0,'',0,'node-000000000001','');
CREATE TABLE owed_writes (
	"key" TEXT NOT NULL, 
	due DOUBLE NOT NULL, 
	write TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "owed_writes" VALUES('DeletePod/llm-1#2',1800000000.0,'{"type":"DeletePod","job":{"id":"llm","namespace":"default","name":"llm"},"pod":{"uid":"llm-1#2","namespace":"default","name":"llm-1"},"force":false,"reason":"Rescheduling 1 of at most 3 replaces pod llm-1, because device 1 of node-1 has fault E1 (needs repair) and process-level recovery keeps the others alive.","grounds":"device","uncounted":true}');
INSERT INTO "owed_writes" VALUES('RestartFile/llm',1800000001.0,'{"type":"RestartFile","job":{"id":"llm","namespace":"default","name":"llm"},"ranks":[2,3]}');
CREATE TABLE owner (
	id INTEGER NOT NULL, 
	platform TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE passed_requests (
	id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	request TEXT NOT NULL, 
	taken BOOLEAN NOT NULL, 
	reply TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE pods (
	uid TEXT NOT NULL, 
	job TEXT NOT NULL, 
	node TEXT NOT NULL, 
	rank INTEGER NOT NULL, 
	pod TEXT NOT NULL, name TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (uid)
);
INSERT INTO "pods" VALUES('llm-0#1','llm','node-0',0,'{"uid":"llm-0#1","job":"llm","namespace":"default","name":"llm-0","rank":0,"node":"node-0","phase":"Running","devices":["0","1"],"wants":2}','llm-0');
INSERT INTO "pods" VALUES('llm-1#2','llm','node-1',1,'{"uid":"llm-1#2","job":"llm","namespace":"default","name":"llm-1","rank":1,"node":"node-1","phase":"Running","devices":["0","1"],"wants":2}','llm-1');
CREATE TABLE problems (
	subject TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	PRIMARY KEY (subject)
);
INSERT INTO "problems" VALUES('ConfigMap kube-system/x','it is not JSON',1800000000.0);
CREATE TABLE runs (
	id TEXT NOT NULL, 
	namespace TEXT NOT NULL, 
	name TEXT NOT NULL, 
	devices INTEGER NOT NULL, 
	began DOUBLE NOT NULL, 
	ended DOUBLE NOT NULL, 
	PRIMARY KEY (id, ended)
)
 WITHOUT ROWID

;
INSERT INTO "runs" VALUES('llm','default','llm',4,1800000000.0,1.0e+18);
CREATE TABLE starts (
	at DOUBLE NOT NULL, 
	text TEXT NOT NULL, 
	settings TEXT NOT NULL, 
	PRIMARY KEY (at)
);
CREATE INDEX jobs_by_name ON jobs (name);
CREATE INDEX jobs_by_age ON jobs (created, id);
CREATE INDEX jobs_by_end ON jobs (finished);
CREATE INDEX jobs_by_status ON jobs (status, created, id);
CREATE INDEX incidents_by_job ON incidents (job, id);
CREATE INDEX incidents_by_time ON incidents (opened);
CREATE INDEX incidents_by_end ON incidents (closed);
CREATE INDEX incidents_by_need ON incidents (needs_person, id);
CREATE INDEX journal_by_kind ON journal (kind, id);
CREATE INDEX journal_by_time ON journal (at);
CREATE INDEX journal_by_job ON journal (job, id);
CREATE INDEX journal_by_incident ON journal (incident, id);
CREATE INDEX nodes_by_health ON nodes (health, name);
CREATE INDEX pods_by_node ON pods (node);
CREATE INDEX pods_by_job ON pods (job, rank, uid);
CREATE INDEX faults_by_code ON faults (code, opened);
CREATE INDEX faults_by_end ON faults (closed);
CREATE INDEX faults_by_node ON faults (node, opened);
CREATE INDEX nodes_in_brief ON nodes (sort_key, name, health, withheld, needs_person, devices, unenforced, planned_work, address);
CREATE INDEX incidents_by_outcome ON incidents (outcome, id, action, sort_key, namespace);
CREATE INDEX incidents_by_node ON incidents (node, id, namespace);
CREATE INDEX incidents_by_outage ON incidents (stopped_job, ended, began, devices, opened, decided, outcome, namespace, category);
CREATE INDEX incident_costs_by_job ON incidents (job, namespace, stopped_job, ended, began, devices, opened, decided, outcome);
CREATE INDEX incident_costs_by_category ON incidents (category, namespace, stopped_job, ended, began, devices, opened, decided, outcome);
CREATE INDEX incident_costs_by_faulty_node ON incidents (faulty_node, namespace, stopped_job, ended, began, devices, opened, decided, outcome);
CREATE INDEX journal_by_node ON journal (node, id, incident, job);
CREATE INDEX faults_by_time ON faults (opened, id, level, code, words);
CREATE INDEX incidents_not_acted_on ON incidents (would_replace, ended, job);
CREATE INDEX nodes_in_repair ON nodes (in_repair);
CREATE INDEX nodes_by_spare ON nodes (spare);
CREATE INDEX nodes_unseen ON nodes (unseen);
CREATE INDEX runs_by_end ON runs (ended);
CREATE INDEX benchings_by_cause ON benchings (cause, ended, began, devices);
CREATE INDEX faults_in_order_of_nodes ON faults (sort_key, opened, id, level, code);
CREATE INDEX breakdowns ON faults (node, opened, closed, breakdown) WHERE breakdown = 1;
CREATE INDEX journal_evidence ON journal (incident, job, words) WHERE words IS NOT NULL;
COMMIT;
