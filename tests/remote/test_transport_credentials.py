"""Where S3's settings and credentials come from, and that no message shows them."""

import json
import os
import re
import signal
import threading
from datetime import UTC, datetime, timedelta, timezone

import pytest
from remote.driver import fails
from remote.proxy import answer, s3_error
from remote.servers import wait_until

HIDDEN = "hunter2"


@pytest.fixture
def files(s3, proxy, monkeypatch, tmp_path):
    """files(config, credentials) writes the two. The environment has only the endpoint."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)

    def write(config="", credentials=""):
        (tmp_path / "aws-config").write_text(config)
        (tmp_path / "aws-credentials").write_text(credentials)

    return write


def keys(key_id, secret=HIDDEN):
    return f"aws_access_key_id = {key_id}\naws_secret_access_key = {secret}\n"


def printing(key_id="PROCESS", **fields):
    return json.dumps({"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": HIDDEN, **fields})


def signer(transport, proxy):
    """The key and the region that the next request is signed with."""
    proxy.on("", answer(204), times=1)
    transport.remove("a")
    header = proxy.seen[-1].headers["Authorization"]
    return header and re.search(r"Credential=(\w+)/\d+/([\w-]+)/s3/", header).groups()


def assert_works(transport):
    transport.put("a/1", b"bytes")
    assert transport.get("a/1") == b"bytes" and transport.list("a/") == [("a/1", 5)]


def test_a_session_token_is_signed_and_sent(connect, s3, proxy, minio, monkeypatch):
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    for name, value in zip(names, minio.temporary_credentials().values(), strict=True):
        monkeypatch.setenv(name, value)
    assert_works(connect(s3))
    for seen in proxy.seen:  # AWS insists on both, and MinIO on neither.
        assert re.search("SignedHeaders=.*x-amz-content-sha256.*x-amz-security-token", seen.headers["Authorization"])
    monkeypatch.delenv("AWS_SESSION_TOKEN")
    with fails("refused"):
        connect(s3).get("a/1")


def test_a_profile_may_have_long_lines_comments_and_odd_spacing(connect, s3, minio, files, monkeypatch):
    name, temporary = "123456789012_" + "AdministratorAccess" * 12, minio.temporary_credentials()
    assert len(temporary["SessionToken"]) > 200
    files(
        config=f'\ufeff[profile  "{name}"] ; mine\r\n# A comment\r\nregion={minio.region}\r\n[{name}]\r\nregion = no',
        credentials=f"[{name}]\n  AWS_ACCESS_KEY_ID : {temporary['AccessKeyId']}\n  ; aws_access_key_id = old\n\n"
        f"  aws_secret_access_key={temporary['SecretAccessKey']}  \n  aws_session_token = {temporary['SessionToken']}\n"
        f"[{name}2]\n{keys('OTHER')}[default]\n{keys('DEFAULT')}",
    )
    monkeypatch.setenv("AWS_PROFILE", name)
    assert_works(connect(s3))


def test_the_sources_rank_as_in_the_aws_tools(connect, s3, proxy, files, monkeypatch):
    assert signer(connect(s3), proxy) is None
    config = f"[default]\n{keys('CONFIG')}aws_session_token = of-the-config\n"
    files(config)
    assert signer(connect(s3), proxy) == ("CONFIG", "us-east-1")
    config += f"region = from-config\ncredential_process = echo '{printing()}'\n"
    files(config)
    assert signer(connect(s3), proxy) == ("PROCESS", "from-config")
    files(config, f"[default]\n{keys('FILE')}")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "from-default")
    assert signer(connect(s3), proxy) == ("FILE", "from-default")
    assert proxy.seen[-1].headers["x-amz-security-token"] is None
    for name, value in {"AWS_ACCESS_KEY_ID": "ENV", "AWS_SECRET_ACCESS_KEY": "x", "AWS_REGION": "from-env"}.items():
        monkeypatch.setenv(name, value)
    assert signer(connect(s3), proxy) == ("ENV", "from-env")


def test_the_files_are_in_the_home_directory(connect, s3, proxy, files, monkeypatch, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[default]\nregion = at-home")
    (tmp_path / ".aws/credentials").write_text(f"[default]\n{keys('HOME')}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    assert signer(connect(s3), proxy) == ("HOME", "at-home")


def test_the_endpoints_rank_as_in_the_aws_tools(connect, proxy, files, monkeypatch):
    def path_asked():
        signer(connect("s3://bucket"), proxy)
        return proxy.seen[-1].line

    # Should the profile be overlooked, the request for AWS itself ends at this proxy, which makes no tunnels.
    monkeypatch.setenv("https_proxy", proxy.url)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    config = f"[default]\nendpoint_url = {proxy.url}/profile/\nsts =\n  endpoint_url = {proxy.url}/sts\n"
    files(config)
    assert path_asked() == "DELETE /profile/bucket/a"
    files(f"{config}services = mine\n[services mine]\ns3 =\n  endpoint_url = {proxy.url}/service\n")
    assert path_asked() == "DELETE /service/bucket/a"
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, f"{proxy.url}/{name}")
        assert path_asked() == f"DELETE /{name}/bucket/a"


def test_the_right_region_is_learned_from_the_server_and_kept(connect, s3, proxy, minio, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-west-1")
    transport = connect(s3)
    assert_works(transport)
    assert len(proxy.seen) == 4
    proxy.on("", s3_error(301, "PermanentRedirect", x_amz_bucket_region="ap-south-1"), times=1)
    assert signer(transport, proxy) == (minio.key_id, "ap-south-1")
    proxy.on("", s3_error(301, "PermanentRedirect", x_amz_bucket_region="elsewhere.invalid/"), times=1)
    with fails("refused", "PermanentRedirect"):
        transport.get("a/1")


@pytest.fixture
def process(files, tmp_path):
    """process(output) sets what the profile's program prints. process.runs() counts its runs."""
    files(f"[default]\ncredential_process = echo >> '{tmp_path}/runs' ; cat \"{tmp_path}/the output\"")
    (tmp_path / "runs").touch()

    def set_output(output):
        (tmp_path / "the output").write_text(output)

    set_output.runs = lambda: len((tmp_path / "runs").read_text())
    return set_output


@pytest.mark.parametrize("zone", [UTC, timezone(timedelta(hours=-7))])
def test_a_process_is_run_once_while_its_credentials_last(connect, s3, minio, process, zone):
    expiry = (datetime.now(zone) + timedelta(hours=1)).isoformat().replace("+00:00", "Z")
    process(json.dumps({"Version": 1, "Expiration": expiry, **minio.temporary_credentials()}))
    transport = connect(s3)
    assert process.runs() == 0
    assert_works(transport)
    assert process.runs() == 1


def test_a_process_is_run_again_as_its_credentials_expire(connect, s3, proxy, process):
    expiry = datetime.now(UTC) + timedelta(seconds=5)
    process(printing("FIRST", Expiration=expiry.isoformat()))
    transport = connect(s3)
    assert signer(transport, proxy)[0] == "FIRST"
    process(printing("SECOND"))
    wait_until(lambda: datetime.now(UTC) > expiry, "they have expired")
    assert signer(transport, proxy)[0] == "SECOND"


def test_a_redirect_within_the_endpoint_is_signed_afresh(connect, s3, proxy, minio):
    proxy.on("/old$", answer(307, Location="new"))
    transport = connect(s3)
    transport.put("old", b"bytes")
    assert transport.get("old") == minio.request("GET", f"/{s3.removeprefix('s3://')}/new") == b"bytes"


def test_rejected_keys_are_looked_up_again(connect, s3, proxy, files):
    files(credentials=f"[default]\n{keys('OLD')}")
    transport = connect(s3)
    assert signer(transport, proxy)[0] == "OLD"
    proxy.on("", s3_error(400, "ExpiredToken"), times=2)
    with fails("refused", "ExpiredToken"):
        transport.remove("a")
    files(credentials=f"[default]\n{keys('NEW')}")
    assert signer(transport, proxy)[0] == "NEW"


def test_a_stop_ends_a_process_that_hangs(connect, s3, files, tmp_path):
    note = tmp_path / "pid"
    files(f"[default]\ncredential_process = echo $$ > {note}.new; mv {note}.new {note}; exec sleep 1000")
    transport = connect(s3)
    interrupt = transport.process.send_signal
    threading.Thread(target=lambda: wait_until(note.exists, "it runs") and interrupt(signal.SIGINT)).start()
    with fails("cancelled"):
        transport.get("a")
    assert not os.path.exists(f"/proc/{int(note.read_text())}")


@pytest.mark.parametrize(
    ("profile", "status", "words"),
    [
        (f"credential_process = echo {HIDDEN}; echo {HIDDEN} >&2; exit 3", "refused", "exit status 3"),
        (f"credential_process = /absent {HIDDEN}", "refused", "exit status 127"),
        (f"credential_process = yes {HIDDEN}", "refused", "printed more than"),
        (f"credential_process = echo '{printing()[:-1]}'", "refused", "JSON"),
        (f"credential_process = echo '{printing(Version=2)}'", "refused", "Version"),
        (f"credential_process = echo '{printing(Expiration=HIDDEN)}'", "refused", "Expiration"),
        (f"credential_process = echo '{printing(Expiration='2001-01-01T00:00:00Z')}'", "refused", "already expired"),
        (f"credential_process = printf %s '{printing(SessionToken=HIDDEN + chr(10))}'", "refused", "line break"),
        (f"aws_secret_access_key = {HIDDEN}", "refused", "no access key id"),
        (keys("ID", HIDDEN * 100), "refused", "too long"),
        (f"aws_secret_access_key {HIDDEN}", "malformed", "line 2 of .*aws-config"),
        ("sso_session = company", "refused", "export-credentials --profile default"),
        (f"{keys('ID')}role_arn = arn\nsource_profile = default", "refused", "role_arn"),
        ("region = a/b", "bad argument", "region"),
    ],
)
def test_a_bad_profile_is_explained_without_its_secrets(connect, s3, proxy, files, capfd, profile, status, words):
    files(f"[default]\n{profile}")
    with fails(status, words) as failure:
        connect(s3).get("a")
    assert HIDDEN not in str(failure.value) + capfd.readouterr().err
    assert proxy.seen == []


@pytest.mark.parametrize(
    ("url", "variables", "status", "words"),
    [
        (f"s3://ID:{HIDDEN}@bucket/a", {}, "bad argument", "Credentials go in"),
        (f"s3://ID:a/{HIDDEN}@bucket/a", {}, "bad argument", "Credentials go in"),
        ("s3://", {}, "bad argument", "s3://bucket/prefix"),
        (f"http://me:{HIDDEN}/x@127.0.0.1:0/a", {}, "bad argument", "percent-encoded"),
        (f"http://me:{HIDDEN}@127.0.0.1:0/a?token={HIDDEN}#{HIDDEN}", {}, "unreachable", "http://127.0.0.1:0/a/key"),
        ("http://127.0.0.1:0", {"http_proxy": f"http://me:{HIDDEN}@127.0.0.1:x"}, "unreachable", "proxy"),
        ("s3://bucket", {"AWS_ENDPOINT_URL": f"me:{HIDDEN}@127.0.0.1:0"}, "bad argument", "AWS_ENDPOINT_URL.*http://"),
        ("s3://bucket", {"AWS_SECRET_ACCESS_KEY": HIDDEN}, "refused", "no access key id"),
        ("s3://bucket", {"AWS_PROFILE": "absent"}, "refused", "profile 'absent' is in neither"),
    ],
)
def test_a_bad_url_or_variable_is_explained_without_its_secrets(connect, monkeypatch, url, variables, status, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with fails(status, words) as failure:
        connect(url).get("key")
    assert HIDDEN not in str(failure.value)


def test_what_a_server_echoes_is_not_shown(connect, s3, proxy, minio, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", HIDDEN)
    with fails("refused", "SignatureDoesNotMatch") as failure:
        connect(s3).put("a", bytes(2 << 20))
    messages = str(failure.value)
    monkeypatch.setenv("AWS_SESSION_TOKEN", f"token{HIDDEN}")
    for echo in [
        lambda request: s3_error(403, "AccessDenied", f"<Message>{request.headers}</Message>")(request),
        lambda request: s3_error(403, request.headers["x-amz-security-token"])(request),
        lambda request: s3_error(403, request.headers["Authorization"])(request),
        answer(302, Location=f"gopher://127.0.0.1:0/?{HIDDEN}"),
    ]:
        proxy.on("", echo, times=1)
        with fails("refused") as failure:
            connect(s3).get("a")
        messages += str(failure.value)
    assert HIDDEN not in messages and minio.key_id not in messages and "Signature=" not in messages
