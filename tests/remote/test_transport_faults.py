"""HTTP and S3 over a bad link, and against servers that answer oddly."""

import random
import signal
import subprocess
import threading

import pytest
from remote.driver import fails
from remote.proxy import Gate, answer, corrupt_upload, cut, drop, lose_reply, s3_error, stall, stall_midway
from remote.servers import free_port, wait_until

DATA = random.Random(2).randbytes(1_200_000)
PASSING_FAULTS = {
    "drop": drop,
    "lost reply": lose_reply,
    **{str(status): answer(status, b"<html>") for status in (408, 429, 500, 502, 503, 504)},
    "error in a 200": s3_error(200, "InternalError"),
    "page in a 200": answer(200, b"<html>Please log in</html>"),
    "400 for a slow request": s3_error(400, "RequestTimeout"),
}


@pytest.fixture
def web(site, new_proxy):
    """web(server) is a proxy for a site with the object `data`, and its URL."""
    (site.folder / "data").write_bytes(DATA)

    def put_in_front(server="nginx", tls=None):
        proxy = new_proxy(site.ports[server], tls)
        return proxy, proxy.url + site.path

    return put_in_front


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_each_s3_call_outlives_a_passing_fault(connect, s3, proxy, fault):
    transport = connect(s3, attempts=2)
    for call, expected in [
        (lambda: transport.put("a/1", DATA), None),
        (lambda: transport.get("a/1"), DATA),
        (lambda: transport.list("a/"), [("a/1", len(DATA))]),
        (lambda: transport.remove("a/1"), None),
    ]:
        rule = proxy.on("", PASSING_FAULTS[fault], times=1)
        assert call() == expected and rule.hits == 1
    assert transport.list("a/") == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [(drop, ""), (stall, "timed out"), (answer(503), "HTTP 503"), (s3_error(200, "InternalError"), "InternalError")],
)
def test_a_lasting_fault_is_unreachable_after_the_given_attempts(connect, s3, proxy, fault, words):
    proxy.on("", fault)
    with fails("unreachable", f"cannot write {s3}/a: .*{words}.*after 3 attempts"):
        connect(s3, attempts=3, timeout=0.5 if fault is stall else 60).put("a", b"bytes")
    assert wait_until(lambda: len(proxy.seen) >= 3, "all have arrived") and len(proxy.seen) == 3


def test_a_closed_port_is_unreachable(connect):
    with fails("unreachable", "Connection refused"):
        connect(f"http://127.0.0.1:{free_port()}/remote", attempts=2).get("catalog")


@pytest.mark.parametrize(("code", "status"), [(401, "refused"), (403, "refused"), (404, "not found"), (400, "refused")])
def test_a_definite_answer_is_not_asked_for_again(connect, web, code, status):
    proxy, url = web()
    proxy.on("", answer(code))
    with fails(status, f"{url}/data: .*HTTP {code}"):
        connect(url, attempts=5).get("data")
    assert len(proxy.seen) == 1


def test_an_upload_damaged_on_the_way_is_refused_and_sent_again(connect, s3, proxy):
    proxy.on("^PUT", corrupt_upload, times=1)
    transport = connect(s3, attempts=2)
    transport.put("a", DATA)
    assert transport.last.moved == 2 * len(DATA)
    assert transport.get("a") == DATA


@pytest.mark.parametrize(("fault", "timeout", "attempts"), [(cut, 60, 1), (stall_midway, 0.3, 20)])
def test_a_broken_download_goes_on_from_where_it_stopped(connect, web, fault, timeout, attempts):
    proxy, url = web()
    proxy.on("", fault, times=3)
    transport = connect(url, attempts=attempts, timeout=timeout)  # One that gains ground uses up no attempt.
    assert transport.get_range("data", 100) == DATA[100:]
    assert transport.last.moved == len(DATA) - 100 and len(proxy.seen) >= 4


@pytest.mark.parametrize(("begin", "end"), [(0, len(DATA)), (1_000_000, 1_100_000), (10, 20)])
def test_a_broken_download_starts_over_where_ranges_are_ignored(connect, web, begin, end):
    proxy, url = web("python")
    proxy.on("", cut, times=1)
    transport = connect(url, attempts=2)
    got = transport.get_range("data", begin, end, useful_end=len(DATA))
    assert len(got) == transport.last.got_end >= end and DATA.startswith(got)


def test_two_states_of_a_catalog_are_never_joined(connect, web):
    proxy, url = web()

    def half_of_a_longer_one(request):
        request.reply(200, body=bytes(4 * len(DATA)), sent=2 * len(DATA))
        request.close_connection = True

    proxy.on("", half_of_a_longer_one, times=1)
    assert connect(url, attempts=2).get("data") == DATA
    assert [seen.headers["Cache-Control"] for seen in proxy.seen] == ["no-cache"] * 2


def test_a_server_may_send_less_of_a_range_than_was_asked_for(connect, web):
    proxy, url = web()

    def capped(request):
        begin = int(request.headers["Range"].removeprefix("bytes=").split("-")[0])
        part = DATA[begin : begin + 300_000]
        request.reply(206, {"Content-Range": f"bytes {begin}-{begin + len(part) - 1}/{len(DATA)}"}, part)

    proxy.on("", capped)
    assert connect(url).get_range("data", 7) == DATA[7:]


@pytest.mark.parametrize(
    "content_range", ["bytes 0-9/100", "bytes 19-10/100", "bytes 10-19/15", "lines 10-19/100", None]
)
def test_another_range_is_not_taken_for_the_one_asked_for(connect, web, content_range):
    proxy, url = web()
    proxy.on("", answer(206, bytes(10), Content_Range=content_range))
    with fails("unreachable", "another range"):
        connect(url).get_range("data", 10, 20)


def test_a_reply_need_not_state_its_length(connect, web):
    proxy, url = web()

    def until_closed(request):
        request.reply(200, {"Content-Length": None}, DATA)
        request.close_connection = True

    proxy.on("", until_closed)
    transport = connect(url)
    assert transport.get("data") == DATA and transport.size("data") == len(DATA)


@pytest.mark.parametrize(("code", "status"), [(200, "over a limit"), (403, "refused")])
def test_an_endless_reply_is_cut_off(connect, web, code, status):
    proxy, url = web()

    def endless(request):
        request.reply(code, {"Content-Length": None})
        while True:
            request.wfile.write(DATA)

    proxy.on("", endless)
    with fails(status):
        connect(url).get("data", limit=1 << 20)


def test_threads_take_turns_on_one_connection(connect, s3, proxy):
    transport = connect(s3)
    for key in "abc":
        transport.put(key, DATA)
        assert transport.get_range(key, 5, 10) == DATA[5:10]
        with fails("not found"):
            transport.get("absent")
    assert len({seen.connection for seen in proxy.seen}) == 1


@pytest.mark.parametrize("wait", [stall, answer(503, Retry_After=30)], ids=["stalled", "backing off"])
def test_a_stop_ends_a_wait(connect, web, wait):
    proxy, url = web()
    proxy.on("", wait)
    transport = connect(url, attempts=1000, timeout=1000)

    def interrupt():
        wait_until(lambda: proxy.seen, "the request has come")
        threading.Event().wait(0.4)  # Without Retry-After, there would be more requests by now.
        transport.process.send_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with fails("cancelled"):
        transport.get("data")
    assert len(proxy.seen) == 1


# ---- Conditional writes


def test_a_retry_after_a_lost_reply_meets_its_own_success(connect, s3, proxy):
    proxy.on("^PUT", lose_reply, times=1)
    transport = connect(s3, attempts=2)
    with fails("conflict"):
        transport.replace("catalog", b"mine", "")
    assert transport.get("catalog") == b"mine"


def test_a_write_that_lands_between_our_check_and_ours_wins(connect, s3, proxy, minio):
    transport, gate = connect(s3), Gate()
    transport.replace("catalog", b"first", "")
    tag = transport.tag("catalog")
    proxy.on("^PUT", gate)

    def overtake():
        gate.wait()
        minio.request("PUT", f"/{s3.removeprefix('s3://')}/catalog", body=b"theirs")
        gate.opened.set()

    threading.Thread(target=overtake).start()
    with fails("conflict"):
        transport.replace("catalog", b"ours", tag)
    assert transport.get("catalog") == b"theirs"


def test_the_odd_answers_to_a_conditional_write(connect, s3, proxy):
    transport = connect(s3, attempts=2)
    proxy.on("^PUT", s3_error(409, "ConditionalRequestConflict"), times=1)
    transport.replace("catalog", b"one", "")
    tag = transport.tag("catalog")
    for fault, status in [(s3_error(404, "NoSuchKey"), "conflict"), (s3_error(501, "NotImplemented"), "unsupported")]:
        proxy.on("^PUT", fault, times=1)
        with fails(status):
            transport.replace("catalog", b"two", tag)
    proxy.on("^GET", answer(200, b"one"), times=1)
    with fails("unsupported", "no ETag"):
        transport.replace("catalog", b"two", transport.tag("catalog"))


# ---- Listings


def test_a_listing_has_many_pages(connect, s3, proxy, minio):
    def short_page(request):
        path, query = request.path.replace("&prefix", "&max-keys=2&prefix").split("?")
        request.reply(200, body=minio.request("GET", path, query))

    proxy.on("list-type", short_page, times=2)
    keys = [f"objects/{number}" for number in range(5)]
    transport = connect(s3)
    for key in keys:
        transport.put(key, b"")
    assert transport.list("objects/") == [(key, 0) for key in keys]
    assert len(proxy.requests("continuation-token")) == 2


def page(*keys, token=None):
    entries = "".join(f"<Contents><Key>{key}</Key><Size>1</Size><Owner><Key/></Owner></Contents>" for key in keys)
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>" * (
        token is not None
    )
    return answer(200, f"<ListBucketResult>{more}{entries}</ListBucketResult>".encode())


def test_a_listing_gives_only_objects_in_the_folder(connect, s3, proxy):
    proxy.on("", page("p/a/1", "p/a/", "q/a/2", "", token="x/+="), times=1)
    proxy.on(r"\?continuation-token=x%2F%2B%3D&", page("p/a/3&amp;"))
    assert connect("s3://models/p").list("a/") == [("a/1", 1), ("a/3&", 1)]


@pytest.mark.parametrize(
    "reply",
    [
        page("p/a/1", token="same"),
        page("p/a/1", token=""),
        answer(200, b"<ListBucketResult><Contents><Key>p/a/1</Key><Size>1</Size></Contents>"),
        answer(200, b"<ListBucketResult><Contents><Key>p/a/1</Key></Contents></ListBucketResult>"),
        answer(200, b'<!DOCTYPE a [<!ENTITY b "c">]><ListBucketResult/>'),
        answer(200),
    ],
    ids=["endless", "no token", "cut", "no size", "entities", "empty"],
)
def test_a_broken_listing_is_not_taken_for_a_short_one(connect, s3, proxy, reply):
    proxy.on("", reply)
    with fails("unreachable", "cannot list"):
        connect("s3://models/p").list("a/")


# ---- Redirects


@pytest.mark.parametrize("code", [301, 302, 303, 307, 308])
def test_a_password_and_a_query_stay_with_their_host(connect, web, site, code):
    (first, url), (second, elsewhere) = web(), web()
    first.on("/moved", answer(code, Location="/nearby"))
    first.on("/nearby", answer(code, b"Moved", Location=f"{elsewhere}/data"))
    transport = connect(url.replace("//", "//me:p%40ss@") + "/?token=t")
    assert transport.get_range("moved", 3, 9) == DATA[3:9]
    assert first.seen[0].line == f"GET {site.path}/moved?token=t"
    assert [seen.headers["Authorization"] for seen in first.seen] == ["Basic bWU6cEBzcw=="] * 2
    assert [(seen.line, seen.headers["Authorization"]) for seen in second.seen] == [(f"GET {site.path}/data", None)]


def test_s3_credentials_stay_with_their_host(connect, s3, proxy, web, monkeypatch):
    other, elsewhere = web()
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-token")
    proxy.on("", answer(307, Location=f"{elsewhere}/data"))
    transport = connect(s3)
    assert transport.get("a") == DATA
    with fails("refused", "another host"):
        transport.put("a", b"weights")
    assert proxy.seen[0].headers["Authorization"] and proxy.seen[0].headers["x-amz-security-token"]
    (seen,) = other.seen
    assert seen.headers["Authorization"] is None and "session-token" not in str(seen.headers)


def test_a_write_is_not_turned_into_a_read(connect, s3, proxy):
    proxy.on("^PUT", answer(302, Location="/minio/health/live"))
    with fails("refused", "HTTP 302"):
        connect(s3).put("a", b"weights")


def test_a_redirect_leads_to_no_other_protocol_and_not_for_ever(connect, web, site):
    proxy, url = web()
    proxy.on("/file", answer(302, Location=f"file://{site.folder}/data"))
    proxy.on("/ftp", answer(302, Location=url.replace("http:", "ftp:")))
    proxy.on("/loop", answer(302, Location="loop"))
    transport = connect(url, attempts=3)
    for key in ("file", "ftp"):
        with fails("refused", "other than HTTP"):
            transport.get(key)
    with fails("unreachable", "more than 10 times"):
        transport.get("loop")
    assert len(proxy.seen) == 2 + 11


# ---- TLS


def test_tls_is_verified(connect, web, certificates, monkeypatch):
    (_, url), (_, misnamed) = web(tls=certificates.right), web(tls=certificates.misnamed)
    for address, authority in [(url, ""), (url, certificates.rival), (misnamed, certificates.misnamed)]:
        monkeypatch.setenv("SSL_CERT_FILE", authority)
        with fails("unreachable", "TLS verification failed .*SSL_CERT_FILE$"):
            connect(address, attempts=3).get("data")
    monkeypatch.setenv("SSL_CERT_FILE", "/absent.pem")
    with fails("unreachable", "/absent.pem"):
        connect(url).get("data")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_but_no_redirect_out_of_tls(connect, web, certificates, monkeypatch, variable):
    (secure, url), (plain, plain_url) = web(tls=certificates.right), web()
    monkeypatch.setenv(variable, certificates.right)
    secure.on("/moved", answer(302, Location=f"{plain_url}/data"))
    transport = connect(url)
    assert transport.get("data") == DATA
    with fails("refused", "plain HTTP"):
        transport.get("moved")
    assert plain.seen == []


def test_a_folder_of_authorities_adds_to_the_file(connect, web, certificates, monkeypatch, tmp_path):
    name = subprocess.check_output(["openssl", "x509", "-noout", "-hash", "-in", certificates.right], text=True)
    (tmp_path / f"{name.strip()}.0").symlink_to(certificates.right)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", certificates.rival)
    for certificate in (certificates.right, certificates.rival):
        assert connect(web(tls=certificate)[1]).get("data") == DATA


def test_s3_takes_its_own_authority_first(connect, s3, minio, new_proxy, certificates, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_ENDPOINT_URL", new_proxy(minio.port, certificates.right).url)
    monkeypatch.setenv("SSL_CERT_FILE", certificates.right)
    connect(s3).put("a", DATA)
    (tmp_path / "aws-config").write_text(f"[default]\nca_bundle = {certificates.rival}")
    with fails("unreachable", "AWS_CA_BUNDLE"):
        connect(s3).get("a")
    monkeypatch.setenv("AWS_CA_BUNDLE", certificates.right)
    assert connect(s3).get("a") == DATA
