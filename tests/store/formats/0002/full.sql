BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE announcements (
	incident INTEGER NOT NULL, 
	needs_person BOOLEAN NOT NULL, 
	ended BOOLEAN NOT NULL, 
	PRIMARY KEY (incident)
);
INSERT INTO "announcements" VALUES(1899,0,1);
CREATE TABLE cluster (
	id INTEGER NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cluster" VALUES(1,'{"repeat_policy":{"threshold":1984,"window":1985.5,"release_after":1987.5},"pause":{"who":"t1990","why":"t1991","since":1992.5,"until":1994.5},"admissions":[1996.5]}');
CREATE TABLE faults (
	id TEXT NOT NULL, 
	node TEXT NOT NULL, 
	code TEXT NOT NULL, 
	level TEXT NOT NULL, 
	opened DOUBLE NOT NULL, 
	closed DOUBLE, 
	span TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "faults" VALUES('217c4c264cc65fe642c05183','t1816','t1819','RestartNPU',1826.5,1828.5,'{"node":"t1816","source":"t1817","fault":{"code":"t1819","level":"RestartNPU","part":"switch","unit":"t1822","component":"t1823","since":1824.5,"message":"t1825"},"opened":1826.5,"closed":1828.5}');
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
	incident TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "incidents" VALUES(1834,'t1837','t1839',1835.5,1897.5,'hot-switch','recovered',0,1,1840,'switch fault t1851','t1847',1888.5,1888.5,3783.0,'{"id":1834,"opened":1835.5,"cause":"t1836","job":"t1837","job_name":"t1838","node":"t1839","devices":1840,"began":1842.5,"evidence":[{"at":1845.5,"text":"t1846","node":"t1847","pod":"t1848","fault":{"code":"t1851","level":"FreeRestartNPU","part":"switch","unit":"t1854","component":"t1855","since":1856.5,"message":"t1857"}}],"diagnoses":[{"pod":"t1860","node":"t1861","cause":"t1862","blames":"t1863","summary":"t1864","lines":["t1866"],"remedies":["t1868"],"node_faults":[{"code":"t1871","level":"RestartRequest","part":"switch","unit":"t1874","component":"t1875","since":1876.5,"message":"t1877"}]}],"action":"hot-switch","rule":"t1879","reason":"t1880","passed_over":[{"option":"t1883","why":"t1884"}],"decided":1886.5,"paused":1888.5,"resumed":1890.5,"redone_steps":1891,"redo_seconds":1892.5,"needs_person":"t1893","acknowledged_by":"t1894","outcome":"recovered","closed":1897.5}');
INSERT INTO "incidents" VALUES(1899,'t1902','t1904',1900.5,1962.5,'reschedule-job','recovered',0,1,1905,'host fault t1916','t1912',1953.5,1953.5,3913.0,'{"id":1899,"opened":1900.5,"cause":"t1901","job":"t1902","job_name":"t1903","node":"t1904","devices":1905,"began":1907.5,"evidence":[{"at":1910.5,"text":"t1911","node":"t1912","pod":"t1913","fault":{"code":"t1916","level":"RestartBusiness","part":"host","unit":"t1919","component":"t1920","since":1921.5,"message":"t1922"}}],"diagnoses":[{"pod":"t1925","node":"t1926","cause":"t1927","blames":"t1928","summary":"t1929","lines":["t1931"],"remedies":["t1933"],"node_faults":[{"code":"t1936","level":"SubHealthFault","part":"host","unit":"t1939","component":"t1940","since":1941.5,"message":"t1942"}]}],"action":"reschedule-job","rule":"t1944","reason":"t1945","passed_over":[{"option":"t1948","why":"t1949"}],"decided":1951.5,"paused":1953.5,"resumed":1955.5,"redone_steps":1956,"redo_seconds":1957.5,"needs_person":"t1958","acknowledged_by":"t1959","outcome":"recovered","closed":1962.5}');
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	namespace TEXT NOT NULL, 
	name TEXT NOT NULL, 
	status TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	finished DOUBLE, 
	"view" TEXT NOT NULL, 
	record TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES('t102','t103','t104','deleted',588.5,594.5,'{"spec":{"id":"t102","namespace":"t103","name":"t104","kind":"t105","size":106,"policy":{"framework":"t108","process_recovery":true,"strategies":["downgrade"],"replacement_timeout":112.5,"sub_health":"hotSwitch","platform_driven":true,"filters":[{"seconds":117.5,"code":"t119","level":"NotHandleFault","of_switch":true}],"filters_need_subscriber":true,"eviction":"force","pod_rescheduling":true,"never_widen":true,"retries":128,"restart_limit":130,"restart_limit_name":"t131","pods_per_super_pod":132,"rack_blocks":true,"success":"any-pod","restarts_job_on_failure":true,"restarts_job_on_eviction":true},"group":"t137","scheduled":false,"shares_memory":false,"steering":{"strategy":"migration","confirmation_pending":true,"faults":[[147,1]],"rank_table_ready":true},"service":"t151","service_role":"t152","other_rescheduler":"t153","advice":[{"rule":156,"level":"t157","message":"t158"}],"controller":{"halt":"failed","reason":"t162","judges_failures":true,"reruns_succeeded":false,"backs_off":true,"deletions_left":167}},"status":"deleted","created":588.5,"reason":"t589","phase":"t590","started":592.5,"finished":594.5,"pods_up":595,"devices":596,"reschedulings":597,"budget":599,"client":{"role":"t602","registered":603.5,"connected":true},"incident":606}','{"spec":{"id":"t102","namespace":"t103","name":"t104","kind":"t105","size":106,"policy":{"framework":"t108","process_recovery":true,"strategies":["downgrade"],"replacement_timeout":112.5,"sub_health":"hotSwitch","platform_driven":true,"filters":[{"seconds":117.5,"code":"t119","level":"NotHandleFault","of_switch":true}],"filters_need_subscriber":true,"eviction":"force","pod_rescheduling":true,"never_widen":true,"retries":128,"restart_limit":130,"restart_limit_name":"t131","pods_per_super_pod":132,"rack_blocks":true,"success":"any-pod","restarts_job_on_failure":true,"restarts_job_on_eviction":true},"group":"t137","scheduled":false,"shares_memory":false,"steering":{"strategy":"migration","confirmation_pending":true,"faults":[[147,1]],"rank_table_ready":true},"service":"t151","service_role":"t152","other_rescheduler":"t153","advice":[{"rule":156,"level":"t157","message":"t158"}],"controller":{"halt":"failed","reason":"t162","judges_failures":true,"reruns_succeeded":false,"backs_off":true,"deletions_left":167}},"created":168.5,"started":170.5,"ending":{"succeeded":true,"reason":"t174","at":175.5},"incident":177,"last_incident":179,"initialised":true,"client":{"role":"t183","registered":184.5,"reads_restart_file":true},"leader":["t188",189],"leader_doomed":191.5,"mailbox":{"queue":[{"kind":"release-starts","id":"t196","ranks":[[199,2]],"pods":[202],"strategy":"upgrade","ends_pods":true,"timeout":206}],"question":{"kind":"release-starts","id":"t210","ranks":[[213,1]],"pods":[216],"strategy":"recover","ends_pods":true,"timeout":220},"question_written":true,"last":{"kind":"pre-exit","id":"t225","ranks":[[228,1]],"pods":[231],"strategy":"continue","ends_pods":true,"timeout":235},"last_at":236.5,"last_answered":false,"release":{"kind":"global","id":"t241","ranks":[[244,2]],"pods":[247],"strategy":"upgrade","ends_pods":true,"timeout":251}},"signal_ids":252,"faults":{"ranks":{"255":1},"pods":{"258":{"uid":"t260","name":"t261","node":"t262","super_pod":264,"hardware":true,"must_leave":true}},"first_at":267.5,"reported":true,"doomed":[270],"last_hardware_at":271.5,"told":[273]},"seen_hardware":[["t276",277,2]],"retry_reports":{"280":[0,283.5]},"leaving":{"t285":286.5},"verdicts":{"t288":[{"fault":{"code":"t292","level":"PreSeparateFault","part":"host","unit":"t295","component":"t296","since":297.5,"message":"t298"},"source":"t299","received":300.5,"stops_jobs":true,"veil":"limit","unusable":true}]},"flow":{"type":"Recovery","id":"t474","phase":"resuming","entered":476.5,"answer":{"result":"failed","offers":["dump"],"isolated":[483],"stress":[{"rank":486,"operation":"t487","verdict":"voltage-not-restored","detail":"t489"}]},"resumed":491.5,"configured":["migration"],"offers":["retry"],"retry_round":true,"retried":[498],"staying":[500],"no_plan":"t501","strategy":"continue","results":[["recover","can-dump"]],"replace_by":508.5,"ready_at":510.5,"dismissed":[512],"given_up":[515],"scaled_in":true,"exit_at":518.5},"restart_file":{"type":"RestartFile","job":{"id":"t355","namespace":"t356","name":"t357","group":"t358"},"ranks":[360],"flushing":true,"in_place":true,"restarts":363,"after_rescheduling":true,"save_and_exit":true},"paused":true,"released_nodes":["t368"],"released_at":369.5,"hot_switch_off":true,"switched_out":["t372"],"maintenance":{"t374":{"type":"MaintenanceReport","job":"t376","kind":"stress-test","verdict":"fault-found","results":[{"node":"t382","device":"t383","result":{"rank":385,"operation":"t386","verdict":"timed-out","detail":"t388"}}]}},"gang":{"pods":391,"ranks_per_pod":392,"announced":true,"max_restarts":395,"phase":"running","entered":397.5,"seats":{"399":"t400"},"retired":["t402"],"generation":403,"members":{"405":{"launcher":"t407","pod":"t408"}},"store":["t410",411],"keep_processes":true,"replace":[414],"reason":"t415","stop":{"began":418.5,"stalled_seconds":419.5,"suspects":[421],"spare_since":423.5,"late":[425],"strategy":"dump","waiting_since":429.5,"saver":430,"dump":"t432"},"marks_steps":true,"restarts":434,"known_faults":["t436"],"exceptions":[[439,"t440"]],"stopped_at":441,"retried_at":442,"begun_steps":443,"step_seconds":444.5},"episode":{"began":447.5,"force":true,"reason":"t449","doomed":{"t451":true},"names":["t454"],"ranks":[456],"unranked":["t458"],"last_deletion":459.5,"leader_hit":true,"whole_job":true,"saving":true,"emptied":464.5,"refused":{"t466":"t467"},"retry_at":468.5},"reschedulings":469,"failing_since":471.5,"refusal":"t472"}');
INSERT INTO "jobs" VALUES('t609','t610','t611','succeeded',1078.5,1084.5,'{"spec":{"id":"t609","namespace":"t610","name":"t611","kind":"t612","size":613,"policy":{"framework":"t615","process_recovery":true,"strategies":["upgrade"],"replacement_timeout":619.5,"sub_health":"hotSwitch","platform_driven":true,"filters":[{"seconds":624.5,"code":"t626","level":"SubHealthFault","of_switch":true}],"filters_need_subscriber":true,"eviction":"grace","pod_rescheduling":true,"never_widen":true,"retries":635,"restart_limit":637,"restart_limit_name":"t638","pods_per_super_pod":639,"rack_blocks":true,"success":"never","restarts_job_on_failure":true,"restarts_job_on_eviction":true},"group":"t644","scheduled":false,"shares_memory":false,"steering":{"strategy":"recover-in-place","confirmation_pending":true,"faults":[[654,1]],"rank_table_ready":true},"service":"t658","service_role":"t659","other_rescheduler":"t660","advice":[{"rule":663,"level":"t664","message":"t665"}],"controller":{"halt":"failed","reason":"t669","judges_failures":true,"reruns_succeeded":false,"backs_off":true,"deletions_left":674}},"status":"succeeded","created":1078.5,"reason":"t1079","phase":"t1080","started":1082.5,"finished":1084.5,"pods_up":1085,"devices":1086,"reschedulings":1087,"budget":1089,"client":{"role":"t1092","registered":1093.5,"connected":true},"incident":1096}','{"spec":{"id":"t609","namespace":"t610","name":"t611","kind":"t612","size":613,"policy":{"framework":"t615","process_recovery":true,"strategies":["upgrade"],"replacement_timeout":619.5,"sub_health":"hotSwitch","platform_driven":true,"filters":[{"seconds":624.5,"code":"t626","level":"SubHealthFault","of_switch":true}],"filters_need_subscriber":true,"eviction":"grace","pod_rescheduling":true,"never_widen":true,"retries":635,"restart_limit":637,"restart_limit_name":"t638","pods_per_super_pod":639,"rack_blocks":true,"success":"never","restarts_job_on_failure":true,"restarts_job_on_eviction":true},"group":"t644","scheduled":false,"shares_memory":false,"steering":{"strategy":"recover-in-place","confirmation_pending":true,"faults":[[654,1]],"rank_table_ready":true},"service":"t658","service_role":"t659","other_rescheduler":"t660","advice":[{"rule":663,"level":"t664","message":"t665"}],"controller":{"halt":"failed","reason":"t669","judges_failures":true,"reruns_succeeded":false,"backs_off":true,"deletions_left":674}},"created":675.5,"started":677.5,"ending":{"succeeded":true,"reason":"t681","at":682.5},"incident":684,"last_incident":686,"initialised":true,"client":{"role":"t690","registered":691.5,"reads_restart_file":true},"leader":["t695",696],"leader_doomed":698.5,"mailbox":{"queue":[{"kind":"global","id":"t703","ranks":[[706,2]],"pods":[709],"strategy":"retry","ends_pods":true,"timeout":713}],"question":{"kind":"global","id":"t717","ranks":[[720,1]],"pods":[723],"strategy":"exit","ends_pods":true,"timeout":727},"question_written":true,"last":{"kind":"strategy","id":"t732","ranks":[[735,1]],"pods":[738],"strategy":"recover","ends_pods":true,"timeout":742},"last_at":743.5,"last_answered":false,"release":{"kind":"save","id":"t748","ranks":[[751,2]],"pods":[754],"strategy":"retry","ends_pods":true,"timeout":758}},"signal_ids":759,"faults":{"ranks":{"762":1},"pods":{"765":{"uid":"t767","name":"t768","node":"t769","super_pod":771,"hardware":true,"must_leave":true}},"first_at":774.5,"reported":true,"doomed":[777],"last_hardware_at":778.5,"told":[780]},"seen_hardware":[["t783",784,2]],"retry_reports":{"787":[0,790.5]},"leaving":{"t792":793.5},"verdicts":{"t795":[{"fault":{"code":"t799","level":"SeparateNPU","part":"switch","unit":"t802","component":"t803","since":804.5,"message":"t805"},"source":"t806","received":807.5,"stops_jobs":true,"veil":"companion","unusable":true}]},"flow":{"type":"HotSwitch","id":"t981","phase":"migrating","entered":983.5,"answer":{"result":"can-dump","offers":["migration"],"isolated":[990],"stress":[{"rank":993,"operation":"t994","verdict":"passed","detail":"t996"}]},"resumed":998.5,"rank":999,"old":{"uid":"t1001","namespace":"t1002","name":"t1003"},"backup":{"uid":"t1006","namespace":"t1007","name":"t1008"}},"restart_file":{"type":"RestartFile","job":{"id":"t862","namespace":"t863","name":"t864","group":"t865"},"ranks":[867],"flushing":true,"in_place":true,"restarts":870,"after_rescheduling":true,"save_and_exit":true},"paused":true,"released_nodes":["t875"],"released_at":876.5,"hot_switch_off":true,"switched_out":["t879"],"maintenance":{"t881":{"type":"MaintenanceReport","job":"t883","kind":"nic-switch","verdict":"resume-timed-out","results":[{"node":"t889","device":"t890","result":{"rank":892,"operation":"t893","verdict":"fault-found","detail":"t895"}}]}},"gang":{"pods":898,"ranks_per_pod":899,"announced":true,"max_restarts":902,"phase":"awaiting-pods","entered":904.5,"seats":{"906":"t907"},"retired":["t909"],"generation":910,"members":{"912":{"launcher":"t914","pod":"t915"}},"store":["t917",918],"keep_processes":true,"replace":[921],"reason":"t922","stop":{"began":925.5,"stalled_seconds":926.5,"suspects":[928],"spare_since":930.5,"late":[932],"strategy":"migration","waiting_since":936.5,"saver":937,"dump":"t939"},"marks_steps":true,"restarts":941,"known_faults":["t943"],"exceptions":[[946,"t947"]],"stopped_at":948,"retried_at":949,"begun_steps":950,"step_seconds":951.5},"episode":{"began":954.5,"force":true,"reason":"t956","doomed":{"t958":true},"names":["t961"],"ranks":[963],"unranked":["t965"],"last_deletion":966.5,"leader_hit":true,"whole_job":true,"saving":true,"emptied":971.5,"refused":{"t973":"t974"},"retry_at":975.5},"reschedulings":976,"failing_since":978.5,"refusal":"t979"}');
INSERT INTO "jobs" VALUES('t1099','t1100','t1101','failed',1571.5,1577.5,'{"spec":{"id":"t1099","namespace":"t1100","name":"t1101","kind":"t1102","size":1103,"policy":{"framework":"t1105","process_recovery":true,"strategies":["recover-in-place"],"replacement_timeout":1109.5,"sub_health":"graceExit","platform_driven":true,"filters":[{"seconds":1114.5,"code":"t1116","level":"PreSeparateFault","of_switch":true}],"filters_need_subscriber":true,"eviction":"grace","pod_rescheduling":true,"never_widen":true,"retries":1125,"restart_limit":1127,"restart_limit_name":"t1128","pods_per_super_pod":1129,"rack_blocks":true,"success":"never","restarts_job_on_failure":true,"restarts_job_on_eviction":true},"group":"t1134","scheduled":false,"shares_memory":false,"steering":{"strategy":"exit","confirmation_pending":true,"faults":[[1144,2]],"rank_table_ready":true},"service":"t1148","service_role":"t1149","other_rescheduler":"t1150","advice":[{"rule":1153,"level":"t1154","message":"t1155"}],"controller":{"halt":"suspended","reason":"t1159","judges_failures":true,"reruns_succeeded":false,"backs_off":true,"deletions_left":1164}},"status":"failed","created":1571.5,"reason":"t1572","phase":"t1573","started":1575.5,"finished":1577.5,"pods_up":1578,"devices":1579,"reschedulings":1580,"budget":1582,"client":{"role":"t1585","registered":1586.5,"connected":true},"incident":1589}','{"spec":{"id":"t1099","namespace":"t1100","name":"t1101","kind":"t1102","size":1103,"policy":{"framework":"t1105","process_recovery":true,"strategies":["recover-in-place"],"replacement_timeout":1109.5,"sub_health":"graceExit","platform_driven":true,"filters":[{"seconds":1114.5,"code":"t1116","level":"PreSeparateFault","of_switch":true}],"filters_need_subscriber":true,"eviction":"grace","pod_rescheduling":true,"never_widen":true,"retries":1125,"restart_limit":1127,"restart_limit_name":"t1128","pods_per_super_pod":1129,"rack_blocks":true,"success":"never","restarts_job_on_failure":true,"restarts_job_on_eviction":true},"group":"t1134","scheduled":false,"shares_memory":false,"steering":{"strategy":"exit","confirmation_pending":true,"faults":[[1144,2]],"rank_table_ready":true},"service":"t1148","service_role":"t1149","other_rescheduler":"t1150","advice":[{"rule":1153,"level":"t1154","message":"t1155"}],"controller":{"halt":"suspended","reason":"t1159","judges_failures":true,"reruns_succeeded":false,"backs_off":true,"deletions_left":1164}},"created":1165.5,"started":1167.5,"ending":{"succeeded":true,"reason":"t1171","at":1172.5},"incident":1174,"last_incident":1176,"initialised":true,"client":{"role":"t1180","registered":1181.5,"reads_restart_file":true},"leader":["t1185",1186],"leader_doomed":1188.5,"mailbox":{"queue":[{"kind":"global","id":"t1193","ranks":[[1196,0]],"pods":[1199],"strategy":"dump","ends_pods":true,"timeout":1203}],"question":{"kind":"global","id":"t1207","ranks":[[1210,2]],"pods":[1213],"strategy":"retry","ends_pods":true,"timeout":1217},"question_written":true,"last":{"kind":"strategy","id":"t1222","ranks":[[1225,2]],"pods":[1228],"strategy":"upgrade","ends_pods":true,"timeout":1232},"last_at":1233.5,"last_answered":false,"release":{"kind":"save","id":"t1238","ranks":[[1241,0]],"pods":[1244],"strategy":"dump","ends_pods":true,"timeout":1248}},"signal_ids":1249,"faults":{"ranks":{"1252":2},"pods":{"1255":{"uid":"t1257","name":"t1258","node":"t1259","super_pod":1261,"hardware":true,"must_leave":true}},"first_at":1264.5,"reported":true,"doomed":[1267],"last_hardware_at":1268.5,"told":[1270]},"seen_hardware":[["t1273",1274,0]],"retry_reports":{"1277":[1,1280.5]},"leaving":{"t1282":1283.5},"verdicts":{"t1285":[{"fault":{"code":"t1289","level":"RestartBusiness","part":"node","unit":"t1292","component":"t1293","since":1294.5,"message":"t1295"},"source":"t1296","received":1297.5,"stops_jobs":true,"veil":"in-place","unusable":true}]},"flow":{"type":"Upkeep","id":"t1471","phase":"awaiting-backup","entered":1473.5,"answer":{"result":"never-started","offers":["recover"],"isolated":[1480],"stress":[{"rank":1483,"operation":"t1484","verdict":"passed","detail":"t1486"}]},"resumed":1488.5,"kind":"stress-test","links":[[1492,true]],"operations":[[1496,[1498]]],"nodes":["t1500"],"rank_failed":true},"restart_file":{"type":"RestartFile","job":{"id":"t1352","namespace":"t1353","name":"t1354","group":"t1355"},"ranks":[1357],"flushing":true,"in_place":true,"restarts":1360,"after_rescheduling":true,"save_and_exit":true},"paused":true,"released_nodes":["t1365"],"released_at":1366.5,"hot_switch_off":true,"switched_out":["t1369"],"maintenance":{"t1371":{"type":"MaintenanceReport","job":"t1373","kind":"nic-switch","verdict":"ranks-timed-out","results":[{"node":"t1379","device":"t1380","result":{"rank":1382,"operation":"t1383","verdict":"fault-found","detail":"t1385"}}]}},"gang":{"pods":1388,"ranks_per_pod":1389,"announced":true,"max_restarts":1392,"phase":"stopping","entered":1394.5,"seats":{"1396":"t1397"},"retired":["t1399"],"generation":1400,"members":{"1402":{"launcher":"t1404","pod":"t1405"}},"store":["t1407",1408],"keep_processes":true,"replace":[1411],"reason":"t1412","stop":{"began":1415.5,"stalled_seconds":1416.5,"suspects":[1418],"spare_since":1420.5,"late":[1422],"strategy":"recover","waiting_since":1426.5,"saver":1427,"dump":"t1429"},"marks_steps":true,"restarts":1431,"known_faults":["t1433"],"exceptions":[[1436,"t1437"]],"stopped_at":1438,"retried_at":1439,"begun_steps":1440,"step_seconds":1441.5},"episode":{"began":1444.5,"force":true,"reason":"t1446","doomed":{"t1448":true},"names":["t1451"],"ranks":[1453],"unranked":["t1455"],"last_deletion":1456.5,"leader_hit":true,"whole_job":true,"saving":true,"emptied":1461.5,"refused":{"t1463":"t1464"},"retry_at":1465.5},"reschedulings":1466,"failing_since":1468.5,"refusal":"t1469"}');
INSERT INTO "jobs" VALUES('t1592','t1593','t1594','recovering',1659.5,1665.5,'{"spec":{"id":"t1592","namespace":"t1593","name":"t1594","kind":"t1595","size":1596,"policy":{"framework":"t1598","process_recovery":true,"strategies":["continue"],"replacement_timeout":1602.5,"sub_health":"forceExit","platform_driven":true,"filters":[{"seconds":1607.5,"code":"t1609","level":"RestartNPU","of_switch":true}],"filters_need_subscriber":true,"eviction":"force","pod_rescheduling":true,"never_widen":true,"retries":1618,"restart_limit":1620,"restart_limit_name":"t1621","pods_per_super_pod":1622,"rack_blocks":true,"success":"any-pod","restarts_job_on_failure":true,"restarts_job_on_eviction":true},"group":"t1627","scheduled":false,"shares_memory":false,"steering":{"strategy":"downgrade","confirmation_pending":true,"faults":[[1637,0]],"rank_table_ready":true},"service":"t1641","service_role":"t1642","other_rescheduler":"t1643","advice":[{"rule":1646,"level":"t1647","message":"t1648"}],"controller":{"halt":"succeeded","reason":"t1652","judges_failures":true,"reruns_succeeded":false,"backs_off":true,"deletions_left":1657}},"status":"recovering","created":1659.5,"reason":"t1660","phase":"t1661","started":1663.5,"finished":1665.5,"pods_up":1666,"devices":1667,"reschedulings":1668,"budget":1670,"client":{"role":"t1673","registered":1674.5,"connected":true},"incident":1677}',NULL);
CREATE TABLE journal (
	id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	kind TEXT NOT NULL, 
	text TEXT NOT NULL, 
	incident BIGINT, 
	job TEXT NOT NULL, 
	node TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "journal" VALUES(1964,1965.5,'outcome','t1967',1969,'t1970','t1971');
INSERT INTO "journal" VALUES(1973,1974.5,'phase','t1976',1978,'t1979','t1980');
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
INSERT INTO "node_memories" VALUES('t1679','{"public":{"t1999":{"fault":{"sender":"t2002","id":"t2003","kind":"t2004","code":"t2005","level":"FreeRestartNPU","devices":["t2008"],"since":2009.5},"stored":2010.5,"ends":2012.5,"withdrawn_early":true}},"strikes":{"t2015":{"t2017":[2019.5]}},"isolations":[{"device":"t2022","code":"t2023","since":2024.5}],"holds":[{"word":{"who":"t2028","why":"t2029","since":2030.5,"until":2032.5},"device":"t2034","evicts":true}],"pardons":[{"word":{"who":"t2039","why":"t2040","since":2041.5,"until":2043.5},"faults":["t2045"]}],"quarantine":{"since":2048.5,"reason":"t2049","lasting":false,"relapses":2051,"probation_ends":2053.5,"flapping":true},"returned":[2057.5,2058],"incident":2060}');
CREATE TABLE nodes (
	name TEXT NOT NULL, 
	devices INTEGER NOT NULL, 
	withheld BOOLEAN NOT NULL, 
	needs_person BOOLEAN NOT NULL, 
	health TEXT NOT NULL, 
	"view" TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "nodes" VALUES('t1679',1,1,1,'healthy','{"name":"t1679","health":"healthy","reason":"t1681","facts":{"ready":false,"address":"t1685","serial":"t1686","virtual":true,"shared_memory_ids":["t1689"]},"agent":"awaited","reports":{"t1692":{"faults":[{"code":"t1696","level":"RestartBusiness","part":"host","unit":"t1699","component":"t1700","since":1701.5,"message":"t1702"}],"devices":[{"id":"t1705","model":"t1706","bus":"t1707","resource":"t1708","virtual":true}],"broken":["t1711"],"probe_errors":[["t1714","t1715"]],"holders":[["t1718","t1719",["t1721"]]],"original":"t1722"}},"findings":[{"fault":{"code":"t1726","level":"NotHandleFault","part":"network","unit":"t1729","component":"t1730","since":1731.5,"message":"t1732"},"source":"t1733","received":1734.5,"stops_jobs":true,"veil":"awaiting-cause","unusable":true}],"in_use":["t1740"],"public":[{"sender":"t1743","id":"t1744","kind":"t1745","code":"t1746","level":"SeparateFault","devices":["t1749"],"since":1750.5}],"isolations":[{"device":"t1753","code":"t1754","since":1755.5}],"holds":[{"word":{"who":"t1759","why":"t1760","since":1761.5,"until":1763.5},"device":"t1765","evicts":true}],"pardons":[{"word":{"who":"t1770","why":"t1771","since":1772.5,"until":1774.5},"faults":["t1776"]}],"quarantine":{"since":1779.5,"reason":"t1780","lasting":false,"relapses":1782,"probation_ends":1784.5,"flapping":true},"refusal":"t1786","closed":"t1787"}');
CREATE TABLE owed_writes (
	"key" TEXT NOT NULL, 
	due DOUBLE NOT NULL, 
	write TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "owed_writes" VALUES('RestartFile/t2063',2074.5,'{"type":"RestartFile","job":{"id":"t2063","namespace":"t2064","name":"t2065","group":"t2066"},"ranks":[2068],"flushing":true,"in_place":true,"restarts":2071,"after_rescheduling":true,"save_and_exit":true}');
INSERT INTO "owed_writes" VALUES('RecoverySwitch/t2077',2082.5,'{"type":"RecoverySwitch","job":{"id":"t2077","namespace":"t2078","name":"t2079","group":"t2080"},"paused":true}');
INSERT INTO "owed_writes" VALUES('RecoveryResult/t2085',2091.5,'{"type":"RecoveryResult","job":{"id":"t2085","namespace":"t2086","name":"t2087","group":"t2088"},"strategy":"recover-in-place","succeeded":true}');
INSERT INTO "owed_writes" VALUES('ConfirmFaults/t2094',2102.5,'{"type":"ConfirmFaults","job":{"id":"t2094","namespace":"t2095","name":"t2096","group":"t2097"},"ranks":[[2100,1]]}');
INSERT INTO "owed_writes" VALUES('ReleaseMemory/t2105',2119.5,'{"type":"ReleaseMemory","job":{"id":"t2105","namespace":"t2106","name":"t2107","group":"t2108"},"super_pods":[{"super_pod":2111,"memory_ids":["t2113"],"healthy_nodes":["t2115"]}],"faulty_nodes":["t2117"],"at":2118.5}');
INSERT INTO "owed_writes" VALUES('BlamePod/t2127',2131.5,'{"type":"BlamePod","job":{"id":"t2122","namespace":"t2123","name":"t2124","group":"t2125"},"pod":{"uid":"t2127","namespace":"t2128","name":"t2129"},"blame":"Separate"}');
INSERT INTO "owed_writes" VALUES('SwitchPod/t2139',2143.5,'{"type":"SwitchPod","job":{"id":"t2134","namespace":"t2135","name":"t2136","group":"t2137"},"pod":{"uid":"t2139","namespace":"t2140","name":"t2141"},"step":"adopt"}');
INSERT INTO "owed_writes" VALUES('DeletePod/t2151',2158.5,'{"type":"DeletePod","job":{"id":"t2146","namespace":"t2147","name":"t2148","group":"t2149"},"pod":{"uid":"t2151","namespace":"t2152","name":"t2153"},"force":true,"reason":"t2155","grounds":"device"}');
INSERT INTO "owed_writes" VALUES('CondemnNode/t2165',2166.5,'{"type":"CondemnNode","job":{"id":"t2161","namespace":"t2162","name":"t2163","group":"t2164"},"node":"t2165"}');
INSERT INTO "owed_writes" VALUES('EndJob/t2169',2175.5,'{"type":"EndJob","job":{"id":"t2169","namespace":"t2170","name":"t2171","group":"t2172"},"succeeded":true,"reason":"t2174"}');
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
	pod TEXT NOT NULL, 
	PRIMARY KEY (uid)
);
INSERT INTO "pods" VALUES('t1789','t1790','t1795',1794,'{"uid":"t1789","job":"t1790","namespace":"t1791","name":"t1792","rank":1794,"node":"t1795","phase":"Running","devices":["t1798"],"wants":1799,"resource":"t1800","devices_unnamed":true,"restarts":1802,"exit_code":1804,"backing_off":true,"replaced_if_killed":true,"terminating":true,"plain_worker":true,"backup":true,"returned_in_place":true,"super_pod":1812,"client_patience":1814.5}');
CREATE TABLE problems (
	subject TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	PRIMARY KEY (subject)
);
INSERT INTO "problems" VALUES('t1830','t1831',1832.5);
CREATE INDEX jobs_by_name ON jobs (name);
CREATE INDEX jobs_by_age ON jobs (created, id);
CREATE INDEX jobs_by_end ON jobs (finished);
CREATE INDEX jobs_by_status ON jobs (status, created, id);
CREATE INDEX incidents_by_end ON incidents (closed);
CREATE INDEX incidents_by_outage ON incidents (stopped_job, ended, began, opened, decided, devices, outcome);
CREATE INDEX incident_costs_by_faulty_node ON incidents (faulty_node, ended, began, stopped_job, devices, opened, decided);
CREATE INDEX incident_costs_by_job ON incidents (job, ended, began, stopped_job, devices, opened, decided);
CREATE INDEX incidents_by_outcome ON incidents (outcome, id);
CREATE INDEX incidents_by_job ON incidents (job, id);
CREATE INDEX incident_costs_by_category ON incidents (category, ended, began, stopped_job, devices, opened, decided);
CREATE INDEX incidents_by_node ON incidents (node, id);
CREATE INDEX incidents_by_need ON incidents (needs_person, id);
CREATE INDEX incidents_by_time ON incidents (opened);
CREATE INDEX journal_by_kind ON journal (kind, id);
CREATE INDEX journal_by_incident ON journal (incident, id);
CREATE INDEX journal_by_job ON journal (job, id);
CREATE INDEX journal_by_node ON journal (node, id);
CREATE INDEX journal_by_time ON journal (at);
CREATE INDEX nodes_by_health ON nodes (health, name);
CREATE INDEX nodes_in_brief ON nodes (name, health, withheld, needs_person, devices);
CREATE INDEX pods_by_job ON pods (job, rank, uid);
CREATE INDEX pods_by_node ON pods (node);
CREATE INDEX faults_by_node ON faults (node, opened);
CREATE INDEX faults_by_code ON faults (code, opened);
CREATE INDEX faults_by_time ON faults (opened, id, level);
CREATE INDEX faults_by_end ON faults (closed);
COMMIT;
