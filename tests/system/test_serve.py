"""`nmtflow serve` as a process: its page in a browser, and 32 clients through a change of champion."""

import re
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
from playwright.sync_api import expect, sync_playwright

from nmtflow import Translator
from nmtflow.serving.limits import MAX_CHARACTERS
from nmtflow.tracking.mlmodel import save_pyfunc
from tests.helpers import free_port, run, wait_for
from tests.system.conftest import answers
from tests.test_serving import BACKWARDS, LINES

MARKUP = '<b id="bold">a</b> <img src="x" onerror="document.title = 1">'
REGISTER = """
import sys
from pathlib import Path
from nmtflow.tracking.registry import logged_model, registry

with registry() as (client, _):
    client.create_registered_model("mine")
    for folder in sys.argv[1:]:
        client.create_model_version("mine", logged_model(Path(folder), None))
    client.set_registered_model_alias("mine", "champion", 1)
"""


def address_in(log):
    first_line = wait_for(lambda: re.search(r"(Translating|nmtflow:) .*\n", log.read_text()))[0]
    return re.search(r"http://127\.0\.0\.1:\d+", first_line)[0]


def test_the_page_translates_what_is_typed_and_text_stays_text(phrasebook_model, start, tmp_path):
    _, log = start("nmtflow", "serve", "--model", phrasebook_model(), "--port", 0, env={"NMTFLOW_API_KEY": "sesame"})
    best = next(Translator.load(phrasebook_model()).alternatives(LINES[:1], n_best=4))
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address_in(log))
        expect(page.get_by_label("Languages")).to_have_text("English → French")
        page.get_by_label("Text").fill(LINES[0])
        expect(page.get_by_role("alert")).to_contain_text("api_key")
        page.get_by_label("API key").fill("sesame")
        expect(page.get_by_label("Translation")).to_have_text(best[0].text)
        expect(page.get_by_role("listitem").first).to_have_text(best[1].text)
        expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
        page.screenshot(path=tmp_path / "page.png")

        # Whatever a model may write, in each place where the page shows an answer.
        answers = [
            {"json": {"translatedText": MARKUP, "alternatives": [MARKUP]}},
            {"json": {"error": MARKUP}, "status": 400},
        ]
        page.route("**/translate", lambda route: route.fulfill(**answers.pop(0)))
        page.get_by_label("Text").fill(MARKUP)
        expect(page.get_by_label("Translation")).to_have_text(MARKUP)
        expect(page.get_by_role("listitem")).to_have_text(MARKUP)
        page.get_by_label("Text").fill("again")
        expect(page.get_by_role("alert")).to_have_text(MARKUP)
        assert page.locator("#bold, img").count() == 0
        assert page.title() == "nmtflow"


def test_32_clients_get_their_own_answers_through_a_change_of_champion(phrasebook_model, start, tmp_path):
    from mlflow import MlflowClient

    folders = [
        shutil.copytree(phrasebook_model(kind), tmp_path / kind / "translator") for kind in ("transformer", "rnn")
    ]
    store = f"sqlite:///{tmp_path}/mlflow.db"
    environment = {"MLFLOW_TRACKING_URI": store}
    run(sys.executable, "-c", REGISTER, *folders, cwd=tmp_path, env=environment)
    server, log = start("nmtflow", "serve", "--model=models:/mine@champion", "--port=0", cwd=tmp_path, env=environment)
    requests = [BACKWARDS[first : first + 3] for first in range(0, 96, 3)]
    translators = [Translator.load(folder) for folder in folders]
    expected = [[translator.translate(lines) for translator in translators] for lines in requests]
    received = [[] for _ in requests]
    finished = threading.Event()

    with httpx.Client(base_url=address_in(log), timeout=120) as client, ThreadPoolExecutor(32) as pool:

        def keep_asking(number):
            while not finished.is_set():
                response = client.post("/translate", json={"q": requests[number], "source": "en", "target": "fr"})
                received[number].append(response.raise_for_status().json()["translatedText"])

        def wait_until_all_get(model):
            def done():
                return all(got[-1:] == [texts[model]] for got, texts in zip(received, expected, strict=True))

            wait_for(lambda: done() or any(asking.done() for asking in clients))

        clients = [pool.submit(keep_asking, number) for number in range(32)]
        try:
            wait_until_all_get(0)
            MlflowClient(store, store).set_registered_model_alias("mine", "champion", 2)
            wait_until_all_get(1)
        finally:
            finished.set()
        for asking in clients:
            asking.result()

    assert any(old != new for old, new in expected)
    for got, (old, new) in zip(received, expected, strict=True):
        changed_at = got.index(new)
        assert got == [old] * changed_at + [new] * (len(got) - changed_at)
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0
    assert "Traceback" not in log.read_text()


def test_mlflow_serves_with_params_and_refuses_what_it_cannot_honour(phrasebook_model, start, tmp_path):
    save_pyfunc(phrasebook_model(), tmp_path / "pyfunc")
    port = free_port()
    start("mlflow", "models", "serve", "-m", tmp_path / "pyfunc", "--env-manager", "local", "-p", port)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/ping"))

    def ask(**body):
        return httpx.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)

    translator = Translator.load(phrasebook_model())
    lines = BACKWARDS[:20]
    greedy = ask(inputs=lines, params={"beam": 1}).json()["predictions"]
    assert greedy == translator.translate(lines, beam=1) != translator.translate(lines)
    misspelt = ask(inputs=lines, params={"beam_size": 1})
    assert misspelt.status_code == 400 and "unknown params beam_size" in misspelt.text
    too_long = ask(inputs=["a" * (MAX_CHARACTERS + 1)])
    assert too_long.status_code == 400 and "send it in parts" in too_long.text
