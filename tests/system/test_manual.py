"""The tutorial's commands, from its text, and the review page in a browser."""

import os
import re
import shlex
import shutil
import signal

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.helpers import CHECKOUT, free_port, own_project, pairs_of, run, wait_for, write_pairs
from tests.system.conftest import flow_states

MARKUP = "</script><img src=x onerror=document.title='run'> <b id=bold>car</b>"
SERVERS = {"serve": "http://", "schedule": "Waiting for the schedule", "dashboard": "MLflow is ready"}


def test_the_tutorial_runs_as_it_is_written(tmp_path, start):
    pairs = pairs_of("train")
    write_pairs(tmp_path / "text/first", pairs[:1000])
    (tmp_path / "text/second.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs[1000:2000]), encoding="utf-8")
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    folder, ports, printed = tmp_path, {name: free_port() for name in SERVERS}, ""
    for block in blocks:
        words = shlex.split(block)
        if words[1] in SERVERS:
            _, log = start(*words, "--port", ports[words[1]], cwd=folder)
            wait_for(lambda log=log, words=words: SERVERS[words[1]] in log.read_text())
        else:
            result = run("sh", "-ec", block.replace(":8000", f":{ports['serve']}"), cwd=folder)
            printed += result.stdout + result.stderr
        folder = tmp_path / "mine"
    assert "is the first champion" in printed and "The champion now is version 1" in printed
    assert re.search(r'"translatedText": ?"Nous ', printed) and re.search(r"^0\.\d\d\tNous ", printed, re.MULTILINE)
    assert printed.count("git add dvc.lock") == 1  # from `dvc repro` at the terminal, and not in the flow's log
    deployments = httpx.post(f"http://127.0.0.1:{ports['schedule']}/api/deployments/filter")
    wait_for(lambda: httpx.post(deployments.url).json())
    assert httpx.get(f"http://127.0.0.1:{ports['dashboard']}/health").is_success
    assert str(ports["dashboard"]) in (folder / ".nmtflow/dashboard.json").read_text()


def test_a_flow_that_is_stopped_reads_as_cancelled(tmp_path, start, prefect_server):
    _, api = prefect_server()
    project = own_project(tmp_path / "p", **{"train.max_steps": 100_000})
    for count, stop in enumerate((signal.SIGINT, signal.SIGTERM), 1):
        # A shell makes what it runs in the background ignore Ctrl-C.
        flow, log = start("env", "--default-signal", "nmtflow", "run", cwd=project, env={"PREFECT_API_URL": api})
        wait_for(lambda log=log: "Recipe" in log.read_text())
        os.killpg(flow.pid, stop)
        assert flow.wait(60) and flow_states(api) == ["Cancelled"] * count
        assert "Traceback" not in log.read_text() and "Crash" not in log.read_text()


def test_the_review_page_compares_two_models_and_shows_markup_as_text(tmp_path, phrasebook_model):
    files = write_pairs(tmp_path / "test", [*pairs_of("test")[:120], (MARKUP, "Rien de pareil.")])
    models = [f"--model={phrasebook_model()}"] * 2
    run("nmtflow", "evaluate", *files, *models, "--html", tmp_path / "review.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        faults = []
        page.on("pageerror", faults.append)
        page.goto((tmp_path / "review.html").as_uri())
        rows = page.locator("#lines tr")
        expect(rows).to_have_count(101)
        expect(rows.nth(1).locator("td").nth(1)).to_have_text(MARKUP)
        expect(rows.nth(1).locator("td")).to_have_count(5)
        expect(rows.nth(1).locator(".missed").first).to_have_text("Rien")
        page.click("#more")
        expect(rows).to_have_count(122)
        page.fill("#search", "PAREIL")
        expect(rows).to_have_count(2)
        assert not faults and page.locator("#bold, img").count() == 0 and page.title() == "test.en: en to fr"
