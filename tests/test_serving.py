"""`nmtflow serve`, as its clients see it. Every server here listens on loopback."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.error import HTTPError

import httpx
import lxml.html
import pytest
from libretranslatepy import LibreTranslateAPI

from nmtflow import NmtflowError, Translator
from nmtflow.corpus.tags import closest
from nmtflow.serving import batcher, limits, listener, models
from nmtflow.serving.app import create_server
from nmtflow.serving.models import Models, ServedModel
from tests.helpers import pairs_of, refusal, sides, wait_for

LINES = sides(pairs_of("test"))[0]
BACKWARDS = [" ".join(reversed(line.split())) for line in LINES]  # on which models and searches differ
EN_FR = {"source": "en", "target": "fr"}


@contextmanager
def serving(*folders, key=None):
    """A client of a server of these folders, with the served models as `client.models`."""
    served = [ServedModel(lambda folder=folder: folder, "cpu") for folder in folders]
    server = create_server(Models(served), key)
    with listener.listen("127.0.0.1", 0, key) as listening:
        thread = threading.Thread(target=server.run, args=[[listening]])
        unlimited = httpx.Limits(max_connections=None)
        with httpx.Client(base_url=listener.address_of(listening), timeout=120, limits=unlimited) as client:
            client.models = served
            thread.start()
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()


def translate(client, q, **parameters):
    response = client.post("/translate", json={"q": q} | EN_FR | parameters)
    assert response.status_code == 200, response.text
    return response.json()["translatedText"]


def waiting(client):
    return client.get("/health").json()["waiting"]


def with_languages(folder, copy, languages):
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_bytes())
    (copy / "config.json").write_text(json.dumps(config | {"languages": languages}))
    return copy


@pytest.fixture(scope="module")
def translator(phrasebook_model):
    return Translator.load(phrasebook_model(), "cpu")


@pytest.fixture(scope="module")
def client(phrasebook_model, tmp_path_factory):
    backward = with_languages(phrasebook_model(), tmp_path_factory.mktemp("backward") / "model", ["French", "en_us"])
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(batcher, "WORKERS", 1)  # so that the order of batches is known
        client = stack.enter_context(serving(phrasebook_model(), backward))
        client.get("/health")
        patch.undo()
        yield client


class Shouter:
    """Translates into capitals, one batch for each permit, and notes the batches."""

    def __init__(self, translator):
        self._translator = translator
        self.batches = []
        self.permits = threading.Semaphore(0)

    def __getattr__(self, name):
        return getattr(self._translator, name)

    def translate(self, passages, separate):
        self.batches.append(passages)
        assert self.permits.acquire(timeout=120)
        if "fail" in passages:
            raise RuntimeError("a fault in the engine")
        return [passage.upper() for passage in passages]

    def run_freely(self):
        self.permits.release(100_000)


@pytest.fixture
def shouter(client, monkeypatch):
    shouter = Shouter(client.models[0].translator)
    monkeypatch.setattr(client.models[0], "translator", shouter)
    monkeypatch.setattr(batcher, "BATCH_SECONDS", 0)  # so that batches stay small, however quick it is
    yield shouter
    shouter.run_freely()


@pytest.fixture
def pool(shouter):
    with ThreadPoolExecutor(32) as pool:
        yield pool
        shouter.run_freely()


def test_a_libretranslate_client_translates_detects_and_lists_languages(client, translator):
    api = LibreTranslateAPI(str(client.base_url))
    assert api.translate(LINES[0], "en", "fr") == translator.translate(LINES[:1])[0]
    assert api.translate(LINES[1], "auto", "fr") == translator.translate(LINES[1:2])[0]
    assert api.detect("Les voisins ne montrent pas les parapluies bleus.")[0]["language"] == "fr"
    assert api.languages() == [
        {"code": "en", "name": "English", "targets": ["fr"]},
        {"code": "fr", "name": "French", "targets": ["en-US"]},
        {"code": "en-US", "name": "English (US)", "targets": []},
    ]
    with pytest.raises(HTTPError, match="400"):
        api.translate("Hello.", "en", "de")


def test_answers_have_the_shapes_of_the_specification(client, translator):
    ranked = [[found.text for found in line] for line in translator.alternatives(LINES[:2], n_best=3)]
    asked = {"source": "auto", "target": "fr", "alternatives": 2}
    several = client.post("/translate", json=asked | {"q": LINES[:2]}).json()
    assert several["translatedText"] == [texts[0] for texts in ranked]
    assert several["alternatives"] == [list(dict.fromkeys(texts))[1:] for texts in ranked]
    assert [detection["language"] for detection in several["detectedLanguage"]] == ["en", "en"]
    one = client.post("/translate", json=asked | {"q": LINES[1]}).json()
    assert one["alternatives"] == several["alternatives"][1] != []
    assert 50 < one["detectedLanguage"]["confidence"] <= 100
    assert client.post("/translate", json=EN_FR | {"q": ["", ""]}).json() == {"translatedText": ["", ""]}


def test_a_long_text_is_translated_as_it_would_be_whole(client, translator):
    text = "  " + " ".join(LINES[:15]) + "\r\n\n```\n" + "\n".join(LINES[:15]) + "\n```\n- " + LINES[0] + "\n"
    assert translate(client, text) == translator.translate([text])[0]
    assert translate(client, ["```", LINES[0]]) == ["```", *translator.translate(LINES[:1])]


def test_html_keeps_its_tags_round_the_translated_words(client):
    page = '<h1 class="a">The boy finds my flower.</h1>\n'
    page += '<p>She likes a <a href="?a&b">heavy</a> plate &amp; <code>x</code>'
    answer = lxml.html.fromstring(translate(client, page, format="html"))
    assert [element.tag for element in answer.iter()][:3] == ["div", "h1", "p"]
    assert answer.findtext("h1") == "Le garçon trouve ma fleur."
    assert (answer.find("p/a").get("href"), answer.findtext("p/code")) == ("?a&b", "x")
    assert "assiette" in answer.text_content() and answer.text_content().count("&") == 1


def test_each_direction_has_its_own_model(client, shouter):
    shouter.run_freely()
    french = "Les voisins ne montrent pas les parapluies bleus."
    assert translate(client, "a dog", source="EN-gb", target="fr-CA") == "A DOG"
    assert translate(client, french, source="fr", target="en") not in (french, french.upper())
    assert translate(client, french, source="auto", target="fr") == french
    assert len(shouter.batches) == 1


def test_a_region_may_stand_in_for_another_but_not_a_script():
    assert closest("pb", ["pt", "pt-BR"]) == "pt-BR"
    assert closest("zh-Hans", ["zh", "zh-TW"]) == "zh"
    assert closest("zt", ["zh", "zh-TW"]) == "zh-TW"
    assert closest("zt", ["zh"]) is None


def test_every_way_of_sending_parameters_gives_the_same_answer(client, shouter):
    shouter.run_freely()
    asked = EN_FR | {"q": "œuf & é+1", "format": "", "api_key": ""}
    responses = [
        client.post("/translate", json=asked | {"alternatives": None}),
        client.post("/translate", data=asked),
        client.post("/translate", params=asked),
        client.post("/translate", files={name: (None, value) for name, value in asked.items()}),
        client.post("/translate", content="source=en&target=fr&q=œuf %26 é%2B1"),
    ]
    assert [response.json() for response in responses] == [{"translatedText": "ŒUF & É+1"}] * 5
    assert client.post("/translate", data=EN_FR | {"q": ["a", "b"]}).json() == {"translatedText": ["A", "B"]}


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"json": EN_FR}, 400, "missing q parameter"),
        ({"json": {"q": "a", "source": "en"}}, 400, "missing target parameter"),
        ({"json": EN_FR | {"q": ["a", 1]}}, 400, "q must be a text"),
        ({"json": EN_FR | {"q": "a", "format": "pdf"}}, 400, "format"),
        ({"json": EN_FR | {"q": "a", "alternatives": limits.MAX_ALTERNATIVES + 1}}, 400, "alternatives"),
        ({"json": {"q": "a", "source": "auto", "target": "de"}}, 400, "translates en to fr, fr to en-US"),
        ({"json": ["a"]}, 400, "not valid JSON"),
        ({"content": "{", "headers": {"Content-Type": "application/json"}}, 400, "not valid JSON"),
        ({"content": "source=en&target=fr&q=é".encode("latin-1")}, 400, "UTF-8"),
        ({"json": EN_FR | {"q": ["a" * limits.MAX_CHARACTERS, "a"]}}, 400, "limit is 500,000"),
        ({"json": EN_FR | {"q": [""] * (limits.MAX_TEXTS + 1)}}, 400, "limit is 10,000"),
        ({"content": b" " * (limits.MAX_BODY_BYTES + 1)}, 413, "send it in parts"),
        ({"content": [b" " * limits.MAX_BODY_BYTES, b" "]}, 413, "send it in parts"),
        ({"json": EN_FR | {"q": "a"}, "headers": {"Origin": "https://site.example"}}, 403, "only localhost"),
        ({"json": EN_FR | {"q": "a"}, "headers": {"Host": "site.example"}}, 403, "only localhost"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause_and_costs_no_translating(client, shouter, request_, status, cause):
    response = client.post("/translate", **request_)
    assert response.status_code == status
    assert cause in response.json()["error"]
    assert shouter.batches == []


def test_concurrent_requests_share_a_batch_and_one_that_fails_fails_alone(client, shouter, pool):
    first = pool.submit(translate, client, "first")
    wait_for(lambda: shouter.batches)
    failing = pool.submit(client.post, "/translate", json=EN_FR | {"q": "fail"})
    others = [pool.submit(translate, client, line) for line in LINES[:20]]
    wait_for(lambda: waiting(client) == 22)
    shouter.run_freely()
    assert first.result() == "FIRST"
    assert [answer.result() for answer in others] == [line.upper() for line in LINES[:20]]
    assert failing.result().status_code == 500
    assert sorted(shouter.batches[1]) == sorted(["fail", *LINES[:20]])


@pytest.mark.parametrize(
    "long", [LINES * 5, "\n".join(LINES * 5), " ".join(LINES * 5)], ids=["list", "lines", "paragraph"]
)
def test_a_short_request_joins_the_next_batch_of_a_long_one(client, shouter, pool, long):
    slow = pool.submit(translate, client, long)
    wait_for(lambda: shouter.batches)
    quick = pool.submit(translate, client, "short")
    wait_for(lambda: waiting(client) == 2)
    shouter.permits.release(2)
    assert quick.result() == "SHORT"
    assert not slow.done()
    shouter.run_freely()
    assert "".join(slow.result()) == "".join(long).upper()


def test_two_batches_of_one_request_run_at_once_and_may_end_in_any_order(phrasebook_model):
    second_has_ended = threading.Event()

    def translate_out_of_order(passages, separate):
        if passages[0] == "first":
            assert second_has_ended.wait(120)
        second_has_ended.set()
        return [passage.upper() for passage in passages]

    with serving(phrasebook_model()) as client:
        client.models[0].translator.translate = translate_out_of_order
        assert translate(client, ["first", *LINES]) == ["FIRST", *map(str.upper, LINES)]


def test_work_stops_for_a_client_that_has_left(client, shouter):
    body = json.dumps(EN_FR | {"q": LINES * 20})
    head = (
        f"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    )
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_for(lambda: shouter.batches)
    wait_for(lambda: waiting(client) == 0)
    shouter.run_freely()
    assert translate(client, "next") == "NEXT"
    assert len(shouter.batches[0]) < len(LINES) * 20
    assert shouter.batches[1:] == [["next"]]


def test_a_full_queue_refuses_at_once_and_long_requests_leave_room_for_short_ones(client, shouter, pool, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_WAITING_CHARACTERS", sum(map(len, LINES)))
    monkeypatch.setattr(batcher, "MAX_WAITING_REQUESTS", 2)
    admitted = [pool.submit(translate, client, LINES)]
    wait_for(lambda: waiting(client) == 1)
    assert client.post("/translate", json=EN_FR | {"q": LINES}).status_code == 429
    admitted.append(pool.submit(translate, client, ["short"]))
    wait_for(lambda: waiting(client) == 2)
    refused = client.post("/translate", json=EN_FR | {"q": "short"})
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    shouter.run_freely()
    assert [len(answer.result()) for answer in admitted] == [len(LINES), 1]


def test_a_new_model_is_taken_up_but_not_a_damaged_or_missing_one(phrasebook_model, tmp_path, monkeypatch):
    monkeypatch.setattr(models, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(models.log, "warning", lambda message, *values: warnings.append(message % values))
    warnings = []
    folder = shutil.copytree(phrasebook_model(), tmp_path / "model")
    old, new = (Translator.load(phrasebook_model(kind)).translate(BACKWARDS[:5]) for kind in ("transformer", "rnn"))
    assert old != new

    def replace_with(other):
        shutil.rmtree(folder)
        shutil.copytree(other, folder)

    with serving(folder) as client:
        version = client.get("/health").json()["models"][0]["version"]
        (folder / "model.safetensors").write_bytes(b"half")
        wait_for(lambda: any("damaged" in warning for warning in warnings))
        replace_with(with_languages(phrasebook_model("rnn"), tmp_path / "german", ["en", "de"]))
        wait_for(lambda: any("translates en to de" in warning for warning in warnings))
        assert translate(client, BACKWARDS[:5]) == old
        replace_with(phrasebook_model("rnn"))
        wait_for(lambda: client.get("/health").json()["models"][0]["version"] != version)
        assert translate(client, BACKWARDS[:5]) == new


def test_a_request_under_way_finishes_with_the_model_that_it_began_with(client, shouter, pool, translator):
    under_way = pool.submit(translate, client, LINES * 5)
    wait_for(lambda: shouter.batches)
    client.models[0].translator = translator
    later = pool.submit(translate, client, LINES[:1])
    wait_for(lambda: waiting(client) == 2)
    shouter.run_freely()
    assert under_way.result() == [line.upper() for line in LINES * 5]
    assert later.result() == translator.translate(LINES[:1])


def test_with_a_key_only_its_holders_are_answered_from_any_site(phrasebook_model):
    with serving(phrasebook_model(), key="sésame") as client:
        for path in ("/translate", "/detect"):
            for key in (None, "wrong", 1):
                assert client.post(path, json=EN_FR | {"q": "A dog.", "api_key": key}).status_code == 403
        assert LibreTranslateAPI(str(client.base_url), "sésame").translate(LINES[0], "en", "fr")
        response = client.get("/languages", headers={"Origin": "https://site.example", "Host": "mt.example"})
        assert response.headers["Access-Control-Allow-Origin"] == "*"
        assert client.get("/frontend/settings").json()["keyRequired"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "mt.example"])
def test_any_address_but_loopback_needs_a_key(host, monkeypatch):
    asked = []
    with ExitStack() as sockets:

        def unbound_socket(address, family):
            asked.append(address)
            return sockets.enter_context(socket.socket())

        monkeypatch.setattr(socket, "create_server", unbound_socket)
        for no_key in (None, ""):
            with pytest.raises(NmtflowError, match="NMTFLOW_API_KEY"):
                listener.listen(host, 8000, no_key)
        assert asked == []
        listener.listen(host, 8000, "key")
        assert asked == [(host, 8000)]


def test_a_port_in_use_and_two_models_of_one_direction_are_refused(client):
    assert "another --port" in refusal("nmtflow", "serve", "--port", client.base_url.port)
    with pytest.raises(NmtflowError, match="two models translate en to fr"):
        Models([client.models[0]] * 2)
