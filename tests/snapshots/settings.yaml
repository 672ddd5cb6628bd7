address: {default: 127.0.0.1, type: string}
anonymous_view: {default: false, type: boolean}
ascend_hot_reset: {default: true, type: boolean}
backup_pod_wait: {default: 60, maximum: 316224000, minimum: 0, type: number}
boot_wait: {default: 600, maximum: 316224000, minimum: 0, type: number}
call_rate: {default: 200, maximum: 1000000, minimum: 1, type: number}
cleartext:
  enum: ['off', open, pods]
  type: string
client_return_wait: {default: 30, maximum: 316224000, minimum: 0, type: number}
database: {default: 'sqlite:///clusterd.db', type: string}
diagnosis_rules_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
drain_wait: {default: 3600, maximum: 316224000, minimum: 0, type: number}
failure_settle: {default: 1, maximum: 316224000, minimum: 0, type: number}
finished_job_retention: {default: 3600, exclusiveMinimum: 0, maximum: 316224000, type: number}
flap_limit: {default: 4, maximum: 20, minimum: 1, type: integer}
grace_over_time: {default: 900, maximum: 316224000, minimum: 0, type: number}
grpc_port: {default: 8899, maximum: 65535, minimum: 0, type: integer}
grpc_tls_port: {default: 8898, maximum: 65535, minimum: 0, type: integer}
heartbeat_loss: {default: 60, exclusiveMinimum: 0, maximum: 316224000, type: number}
heartbeat_period: {default: 30, exclusiveMinimum: 0, maximum: 316224000, type: number}
http_port: {default: 8080, maximum: 65535, minimum: 0, type: integer}
http_tls: {default: true, type: boolean}
image_config_dir: {default: /home/hwMindX, format: path, type: string}
in_place_delay: {default: 8, maximum: 316224000, minimum: 0, type: number}
in_place_hiding: {default: 60, maximum: 316224000, minimum: 0, type: number}
in_place_list_hold: {default: 5, maximum: 316224000, minimum: 0, type: number}
in_place_settle: {default: 15, maximum: 316224000, minimum: 0, type: number}
incident_retention: {default: 7776000, exclusiveMinimum: 0, maximum: 316224000, type: number}
isolation_cap: {default: 10%, type: string}
isolation_rate:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
isolation_rate_window: {default: 600, maximum: 316224000, minimum: 0, type: number}
job_cache_mb: {default: 1024, maximum: 1000000000, minimum: 0, type: integer}
job_dir:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
job_dir_shards: {default: 0, maximum: 10000, minimum: 0, type: integer}
journal_max_finished_jobs: {default: 1000, maximum: 1000000000, minimum: 0, type: integer}
journal_min_rotation_period: {default: 0, maximum: 316224000, minimum: 0, type: number}
kubeconfig:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
kubernetes_write_rate: {default: 200, exclusiveMinimum: 0, type: number}
lease: {default: 10, ge: 1, maximum: 316224000, minimum: 0, type: number}
liveness_cert_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
liveness_key_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
liveness_port:
  anyOf:
  - {maximum: 65535, minimum: 0, type: integer}
  - {type: 'null'}
  default: null
log_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
log_format:
  default: text
  enum: [json, text]
  type: string
log_level:
  default: info
  enum: [critical, debug, error, info, warning]
  type: string
log_max_files: {default: 30, minimum: 1, type: integer}
log_retention: {default: 604800, exclusiveMinimum: 0, maximum: 316224000, type: number}
managed_secret:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
max_connections: {default: 50000, maximum: 10000000, minimum: 1, type: integer}
max_connections_per_address: {default: 512, maximum: 10000000, minimum: 1, type: integer}
memory_release_wait: {default: 10, maximum: 316224000, minimum: 0, type: number}
node_conditions:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
not_ready_wait: {default: 30, maximum: 316224000, minimum: 0, type: number}
operator_token:
  anyOf:
  - {format: password, type: string, writeOnly: true}
  - {type: 'null'}
  default: null
pending_reason_period: {default: 30, exclusiveMinimum: 0, maximum: 316224000, type: number}
platform:
  default: none
  enum: [kubernetes, local, none, slurm]
  type: string
platform_wait: {default: 300, maximum: 316224000, minimum: 0, type: number}
power_command:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
pre_exit_wait: {default: 10, maximum: 316224000, minimum: 0, type: number}
probation: {default: 7200, maximum: 316224000, minimum: 0, type: number}
profile: {default: none, type: string}
proxy_addresses:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
proxy_groups_header: {default: X-Forwarded-Groups, type: string}
proxy_roles:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
proxy_user_header: {default: X-Forwarded-User, type: string}
rack_wait: {default: 12, maximum: 316224000, minimum: 0, type: number}
rank_table_job_parallelism: {default: 1, maximum: 32, minimum: 1, type: integer}
rank_table_pod_parallelism: {default: 1, maximum: 32, minimum: 1, type: integer}
rank_tables:
  default: 'off'
  enum: ['off', v1, v2]
  type: string
reboot_by_janitor: {default: false, type: boolean}
reboot_command:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
reboot_wait: {default: 1500, maximum: 316224000, minimum: 0, type: number}
recovery_wait: {default: 300, maximum: 316224000, minimum: 0, type: number}
redfish_ca_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
redfish_credentials_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
redfish_networks:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
redfish_url:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
redfish_verify: {default: true, type: boolean}
relapse_window: {default: 86400, maximum: 316224000, minimum: 0, type: number}
repair:
  default: 'off'
  enum: [dry-run, 'off', 'on']
  type: string
repair_cap: {default: 1%, type: string}
replacement_wait: {default: 300, maximum: 316224000, minimum: 0, type: number}
report_namespaces:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
report_timeout: {default: 900, maximum: 316224000, minimum: 0, type: number}
reschedule:
  default: 'off'
  enum: [all, auto, 'off', 'on']
  type: string
reschedule_wait: {default: 135, maximum: 316224000, minimum: 0, type: number}
reset_wait: {default: 300, maximum: 316224000, minimum: 0, type: number}
restart_wait: {default: 20, maximum: 316224000, minimum: 0, type: number}
resumed_report_timeout: {default: 60, maximum: 316224000, minimum: 0, type: number}
retry_hiding: {default: 30, maximum: 316224000, minimum: 0, type: number}
retry_report_wait: {default: 10, maximum: 316224000, minimum: 0, type: number}
route_convergence: {default: 3, maximum: 316224000, minimum: 0, type: number}
service_accounts:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
settle_window: {default: 0, maximum: 316224000, minimum: 0, type: number}
signal_spacing: {default: 2.2, maximum: 316224000, minimum: 0, type: number}
site_config_dir: {default: /user1/mindx-dl/clusterd, format: path, type: string}
slow_node_wait: {default: 60, maximum: 316224000, minimum: 0, type: number}
slow_nodes:
  default: report
  enum: [move, report]
  type: string
slurm_poll_period: {default: 10, exclusiveMinimum: 0, maximum: 316224000, type: number}
straggler_wait: {default: 20, maximum: 316224000, minimum: 0, type: number}
succeeded_job_retention: {default: 3600, exclusiveMinimum: 0, maximum: 316224000, type: number}
ticket_wait: {default: 3600, maximum: 316224000, minimum: 0, type: number}
tls_cert_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
tls_client_ca_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
tls_key_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
token_secrets_file:
  anyOf:
  - {format: path, type: string}
  - {type: 'null'}
  default: null
trusted_callers:
  anyOf:
  - {type: string}
  - {type: 'null'}
  default: null
verify_wait: {default: 1800, maximum: 316224000, minimum: 0, type: number}
webhook_url:
  anyOf:
  - {format: password, type: string, writeOnly: true}
  - {type: 'null'}
  default: null
widen_to_job: {default: 12, maximum: 316224000, minimum: 0, type: number}
widen_to_super_pod: {default: 6, maximum: 316224000, minimum: 0, type: number}
