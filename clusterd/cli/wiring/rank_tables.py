"""The setting `rank_tables`: the server does HCCL-Controller's work too."""

from clusterd.cli.wiring import Wiring
from clusterd.mindcluster.hccl.table import Form
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.mindcluster.rank_tables import RankTables


def attach(wiring: Wiring, cluster: Cluster) -> None:
    settings = wiring.settings
    if settings.rank_tables != "off":
        tables = RankTables(
            cluster,
            Form(settings.rank_tables),
            settings.kubernetes_write_rate,
            settings.rank_table_job_parallelism,
            settings.rank_table_pod_parallelism,
        )
        wiring.spawn(tables.run())
