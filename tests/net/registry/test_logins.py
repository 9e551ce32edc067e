import base64
import json
import os
import time

import pytest

from envbuild import EnvbuildError, UsageError
from envbuild.net.registry.logins import find_login
from support.registry_samples import CONTENT, log_in
from support.registry_servers import BASIC, PASSWORD, REFRESH_TOKEN, USER, Proxy, Registry, Service, Tokens

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.fixture
def tokens(certificates, started):
    return started(Tokens(certificates))


@pytest.fixture
def secure(tmp_path, certificates, started, trust):
    def start(login):
        registry = started(Registry(tmp_path / "secure", certificates, login))
        trust(registry.host)
        return registry

    return start


@pytest.fixture
def helper(tmp_path, docker_config, monkeypatch):
    def install(script, settings):
        (tmp_path / "bin").mkdir(exist_ok=True)
        (tmp_path / "bin/docker-credential-mine").write_text(f"#!/bin/sh\ncat >/dev/null\n{script}\n")
        (tmp_path / "bin/docker-credential-mine").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
        (docker_config / "config.json").write_text(json.dumps(settings))

    return install


@pytest.mark.parametrize("kind", ["basic", "token", "identity token"])
def test_round_trip_over_tls(kind, secure, tokens, docker_config, here, there, image):
    registry = secure("basic" if kind == "basic" else tokens)
    log_in(docker_config, registry.host, **({"identitytoken": REFRESH_TOKEN} if "identity" in kind else {}))
    here.push(image, f"{registry.host}/a/b")
    assert there.pull(f"{registry.host}/a/b", image.digest) == CONTENT
    assert len(tokens.issued) == (0 if kind == "basic" else 2)


@pytest.mark.parametrize("kind", ["basic", "token"])
def test_missing_and_wrong_logins(kind, secure, tokens, docker_config, here, image):
    registry = secure("basic" if kind == "basic" else tokens)
    with pytest.raises(EnvbuildError, match=f"(?s)wants a login.*docker login {registry.host}"):
        here.push(image, f"{registry.host}/a")
    log_in(docker_config, registry.host, username=USER, password="wrong-password")
    with pytest.raises(EnvbuildError, match="refused your login") as caught:
        here.push(image, f"{registry.host}/a")
    assert "wrong-password" not in str(caught.value)


@pytest.mark.parametrize("setting", ["credsStore", "credHelpers"])
def test_credential_helpers(setting, secure, helper, here, image):
    registry = secure("basic")
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper(f"echo '{answer}'", {setting: "mine" if setting == "credsStore" else {registry.host: "mine"}})
    assert here.push(image, f"{registry.host}/a") >= image.size


def test_a_broken_helper_stops_only_what_needs_a_login(
    secure, tokens, helper, docker_config, here, there, image
):
    registry = secure(tokens)
    log_in(docker_config, registry.host)
    here.push(image, f"{registry.host}/public/a")
    helper(f"echo '{PASSWORD}'; exit 1", {"credsStore": "mine"})
    assert there.pull(f"{registry.host}/public/a", image.digest) == CONTENT
    with pytest.raises(EnvbuildError, match="docker-credential-mine") as caught:
        here.push(image, f"{registry.host}/public/b")
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("key", ["https://index.docker.io/v1/", "docker.io"])
def test_docker_config_as_people_save_it(key, docker_config):
    text = json.dumps(
        {"auths": {"other.test": {"auth": ""}, key: {"auth": BASIC}}, "credsStore": ""}, indent=1
    )
    (docker_config / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert (find_login("docker.io").user, find_login("docker.io").password) == (USER, PASSWORD)
    assert not find_login("other.test").password
    assert PASSWORD not in repr(find_login("docker.io"))


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"auths": {"a.test": {"auth": "bm8tY29sb24="}}}', '{"auths": 3}']
)
def test_a_broken_docker_config_is_named(text, docker_config):
    (docker_config / "config.json").write_text(text)
    with pytest.raises(UsageError, match=r"config\.json is not a valid Docker config"):
        find_login("a.test")


def test_an_unknown_authority_is_refused(tmp_path, certificates, started, here, image, monkeypatch):
    registry = started(Registry(tmp_path / "registry", certificates))
    with pytest.raises(EnvbuildError, match=r"(?s)CERTIFICATE_VERIFY_FAILED.*certs\.d"):
        here.push(image, f"{registry.host}/a")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.authority))
    assert here.push(image, f"{registry.host}/a") >= image.size


def test_plain_http_beyond_loopback_must_be_asked_for(plain, here, image, monkeypatch):
    monkeypatch.setattr("envbuild.net.registry.connection.is_loopback", lambda _: False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(EnvbuildError, match=f"(?s)does not speak HTTPS.*http://{plain.host}/a"):
        here.push(image, f"{plain.host}/a")
    assert here.push(image, f"http://{plain.host}/a") >= image.size


def test_no_password_goes_to_a_plain_token_service(secure, certificates, started, docker_config, here, image):
    tokens = started(Tokens(certificates, tls=False))
    log_in(docker_config, host := secure(tokens).host)
    with pytest.raises(EnvbuildError, match="not HTTPS"):
        here.push(image, f"{host}/a")
    assert not tokens.issued


def test_a_login_never_follows_a_redirect(tmp_path, started, docker_config, here, there, image):
    proxy = started(Proxy(registry := started(Registry(tmp_path / "registry", login="basic"))))
    log_in(docker_config, proxy.host)
    here.push(image, f"{proxy.host}/a")
    logins = []

    def storage(request):
        logins.append(request.headers["Authorization"])
        request.reply(200, body=registry.blob(request.path.rpartition("/")[2]).read_bytes())

    elsewhere = started(Service(storage))
    proxy.fault = lambda r: "/blobs/" in r.path and r.reply(307, {"Location": elsewhere.url + r.path})
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT
    assert logins == [None] * 3


def test_another_host_cannot_ask_for_the_login(proxy, started, docker_config, here, there, image):
    log_in(docker_config, proxy.host)
    here.push(image, f"{proxy.host}/a")
    logins = []

    def asking(request):
        logins.append(request.headers["Authorization"])
        request.reply(401, {"WWW-Authenticate": f'Bearer realm="{elsewhere.url}/token"'})

    elsewhere = started(Service(asking))
    proxy.fault = lambda r: "/blobs/" in r.path and r.reply(307, {"Location": f"{elsewhere.url}/x?sig=abc"})
    with pytest.raises(EnvbuildError, match="HTTP 401") as caught:
        there.pull(f"{proxy.host}/a", image.digest)
    assert logins == [None]
    assert "sig=abc" not in str(caught.value)


@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_secret_that_the_registry_repeats_is_not_shown(
    status, tmp_path, started, docker_config, here, image
):
    proxy = started(Proxy(started(Registry(tmp_path / "registry", login="basic"))))
    log_in(docker_config, proxy.host)
    said = json.dumps({"errors": [{"code": "NO", "message": f"{BASIC} is {PASSWORD}\x1b[2J"}]}).encode()
    proxy.fault = lambda r: r.command == "POST" and r.headers["Authorization"] and r.reply(status, body=said)
    with pytest.raises(EnvbuildError, match=r"NO \*\*\* is \*\*\*\[2J"):
        here.push(image, f"{proxy.host}/a")


def test_a_token_expires_during_a_push(tmp_path, certificates, started, docker_config, here, there, image):
    tokens = started(Tokens(certificates, tls=False))
    proxy = started(Proxy(started(Registry(tmp_path / "registry", login=tokens))))
    log_in(docker_config, proxy.host)
    tokens.lifetime = 2

    def slow(request):
        if request.command == "PATCH" and tokens.lifetime == 2:
            tokens.lifetime = 3600
            time.sleep(3.2)

    proxy.fault = slow
    here.push(image, f"{proxy.host}/a")
    first, *_, last = proxy.seen("PATCH")
    assert (first[2]["Authorization"], last[2]["Authorization"]) == tuple(
        f"Bearer {x}" for x in tokens.issued
    )
    assert first[3] != 202 and last[3] == 202
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT


def test_blobs_are_mounted_where_the_login_allows(secure, tokens, docker_config, here, there, image):
    log_in(docker_config, host := secure(tokens).host)
    here.push(image, f"{host}/first")
    assert here.push(image, f"{host}/second") == len(image.config)
    assert there.pull(f"{host}/second", image.digest) == CONTENT
    tokens.forbidden = {"first", "second"}
    assert here.push(image, f"{host}/third") == image.size + len(image.config)


@pytest.mark.parametrize("variable", ["REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"])
def test_podmans_logins(variable, docker_config, tmp_path, monkeypatch):
    path = tmp_path / "containers/auth.json"
    path.parent.mkdir()
    names = ("quay.test/other", "quay.test", "quay.test/team", "quay.test/team/im")
    auths = {name: {"auth": base64.b64encode(f"me:{name}".encode()).decode()} for name in names}
    path.write_text(json.dumps({"auths": auths}))
    monkeypatch.setenv(variable, str(path if variable == "REGISTRY_AUTH_FILE" else tmp_path))
    assert find_login("quay.test", "team/images").password == "quay.test/team"
    assert find_login("quay.test", "third/images").password == "quay.test"
    assert find_login("else.test", "team/images").password == ""
