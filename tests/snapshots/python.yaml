clusterd.client.Client:
  __enter__: (self) -> Self
  __init__: '(self, server: str = '''', job: str = '''', *, server_timeout: float = 60) -> None'
  __iter__: (self) -> Iterator[Signal]
  close: (self) -> None
  offer: '(self, strategies: Iterable[str]) -> None'
  receive: '(self, timeout: float | None = None) -> Signal | None'
  report_fault: '(self, ranks: Mapping[int, FaultType] | Iterable[int]) -> None'
  report_result: '(self, strategy: str, result: Result = <OK: 0>) -> None'
  report_step: '(self, step: int, seconds: float, own: Sequence[float], ranks_per_pod: int, stages: Sequence[int] = ()) -> None'
  report_stopped: '(self, result: Result = <OK: 0>) -> None'
clusterd.client.ClientError:
  base: Exception
clusterd.client.FaultType:
  MEMORY: '0'
  NETWORK: '2'
  OTHER: '1'
clusterd.client.RecoveryDisabledError:
  base: ClientError
clusterd.client.Result:
  CAN_DUMP: 406
  CAN_RECOVER: 405
  MUST_EXIT: 499
  NEVER_STARTED: 404
  OK: 0
clusterd.client.Signal:
  __init__: '(self, type: str, id: str, ranks: Mapping[int, FaultType], pods: tuple[int, ...], strategy: str, actions: tuple[str, ...], extra: str) -> None'
  actions: attribute
  ends_pods: attribute
  extra: attribute
  id: attribute
  in_place: attribute
  pods: attribute
  ranks: attribute
  strategy: attribute
  type: attribute
clusterd.client.SignalType:
  GLOBAL_FAULT: globalFault
  KILL: killMaster
  PRE_EXIT: preExitProcess
  SAVE_AND_EXIT: saveAndExit
  STOP: stopTrain
  STRATEGY: changeStrategy
clusterd.client.Strategy:
  CONTINUE: continue
  DOWNGRADE: downgrade
  DUMP: dump
  EXIT: exit
  MIGRATION: migration
  RECOVER: recover
  RETRY: retry
  UPGRADE: upgrade
clusterd.client.training.Batches:
  __init__: '(self, loader: DataLoader[Any]) -> None'
  __iter__: (self) -> Self
  epoch: attribute
  load_state_dict: '(self, state: dict[str, Any]) -> None'
  state_dict: (self) -> dict[str, Any]
clusterd.client.training.Step:
  __enter__: (self) -> 'Step'
  number: attribute
clusterd.client.training.Training:
  __init__: '(self, model: Module, optimizer: Optimizer, *, state: Mapping[str, Stateful | dict[str, Any]] | None = None, checkpoints: str | PathLike[str] | None = None, checkpoint_every: int = 0, keep_checkpoints: int = 2, copy_every: int | None = None, backend: str | None = None, ddp_options: Mapping[str, Any] | None = None) -> None'
  allow: '(self, seconds: float) -> Iterator[None]'
  model: attribute
  rank: attribute
  steps: '(self, total: int) -> Iterator[Step]'
  world_size: attribute
