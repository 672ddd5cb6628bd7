import pytest

from clusterd.kubeclient.credentials import CredentialsError, load_credentials


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "names no file"),
        ("", "cannot use the kubeconfig"),
        ("[]", "cannot use the kubeconfig"),
        ("users: [{token: s3cret", "it is not YAML$"),
        ("current-context: a\ncontexts: []", "name a"),
    ],
)
async def test_an_unusable_kubeconfig_is_explained(tmp_path, content, cause):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(CredentialsError, match=cause):
        await load_credentials({"KUBECONFIG": str(path)}, tmp_path)


async def test_outside_a_pod_there_is_no_default(tmp_path):
    with pytest.raises(CredentialsError, match="KUBECONFIG is not set"):
        await load_credentials({}, tmp_path)


async def test_a_pod_without_a_token(tmp_path):
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}
    with pytest.raises(CredentialsError, match="token file does not exist"):
        await load_credentials(pod, tmp_path)
