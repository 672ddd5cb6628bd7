"""`--platform kubernetes`."""

import os

import sqlalchemy

from clusterd.cli.wiring import StartError, Wiring, diagnosis, ownership, rank_tables, reports
from clusterd.kubeclient.api import Api
from clusterd.kubeclient.credentials import Credentials, CredentialsError, load_credentials
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import Pod
from clusterd.platforms.kubernetes.platform import Platform
from clusterd.platforms.kubernetes.pod_logs import PodLogs
from clusterd.platforms.kubernetes.replicas import FencedApi, take_leader_label
from clusterd.settings import Settings


async def credentials_of(settings: Settings) -> Credentials:
    environ = {"KUBECONFIG": str(settings.kubeconfig)} if settings.kubeconfig else os.environ
    try:
        return await load_credentials(environ)
    except CredentialsError as error:
        raise StartError(str(error)) from None


async def attach(wiring: Wiring, database: sqlalchemy.Engine) -> Cluster:
    """An API server that is away stops nothing: the watches wait for it."""
    settings, leadership = wiring.settings, wiring.leadership
    credentials = await credentials_of(settings)
    api = FencedApi(credentials, leadership) if leadership.is_contested else Api(credentials)
    cluster = Cluster(api, wiring.engine, settings.kubernetes_write_rate)
    platform = Platform(
        cluster,
        wiring.engine,
        settings.image_config_dir,
        settings.waits.grace_over_time,
        settings.reschedule,
    )
    logs = PodLogs(cluster, diagnosis.attach(wiring))

    def read_logs_of_jobs(old: Pod | None, new: Pod | None) -> None:
        if new and platform.jobs.spec_of(new.job):
            logs.on_pod(old, new)

    cluster.pods.listen(read_logs_of_jobs)
    reports.attach(wiring, cluster)
    rank_tables.attach(wiring, cluster)

    async def lead() -> None:
        await ownership.claim(cluster, database)
        if (pod := os.environ.get("POD_NAME")) and (space := os.environ.get("POD_NAMESPACE")):
            take_leader_label(cluster, space, pod)
        await platform.run()

    wiring.standby_work.append(cluster.run())
    wiring.spawn(lead())
    return cluster
