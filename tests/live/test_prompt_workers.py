"""A real OpenCode as the agent, confined, with a scripted model on loopback."""

import os
from pathlib import Path

import pytest

from tests.support.opencode import MODEL, Reply, ScriptedModel, git_folder, install, offline_environment, shell
from tests.support.waiting import eventually

pytestmark = pytest.mark.live
PATIENCE = 180
TEMPLATE = """
    # Worker Template: Digest

    - **Type:** digest
    - **Model:** haiku

    Write the digest for {WORKER_ID} into {OUTPUT_DIR}/output/.
"""


@pytest.fixture(scope="module", params=[1, 2], ids="opencode-{}".format)
def program(request):
    return install(request.param)


@pytest.fixture
def model(site, program, landlock):
    """The site is set up to reach it, and a daemon runs. Each step of the model costs $0.11."""
    with ScriptedModel() as model:
        provider, name = MODEL.split("/")
        described = {"tool_call": True, "limit": {"context": 200_000, "output": 8000}}
        priced = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": model.url, "apiKey": "unused"},
            "models": {name: described | {"cost": {"input": 1000, "output": 1000}}},
        }
        site.env = offline_environment(site.base / "opencode", model.url, provider={provider: priced}) | {
            "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
            "KEYSARIUM_TEST_SITE": str(site.base),
        }
        git_folder(site.root)
        site.write("lib/worker-templates/digest.md", TEMPLATE)
        site.configure(f'[agent]\npreset = "opencode"\nmodels = {{ haiku = "{MODEL}" }}')
        site.serve()
        yield model


def write(path, content):
    return Reply(tool="write", arguments={"filePath": str(path), "path": str(path), "content": content})


def log_of(site):
    return (site.workers / "w/worker.log").read_text()


def test_it_writes_its_output_and_cannot_edit_the_project(site, model):
    notes, job = site.write("notes.md", "as it was"), site.workers / "w/job"
    config = Path(site.env["XDG_CONFIG_HOME"], "opencode")
    model.script(
        "Write the digest for w into",
        write(job / "status.json", '{"status": "running", "progress": {"phase": "reading", "items_processed": "2"}}'),
        shell("until [ -e go ]; do sleep 0.05; done"),
        write(notes, "changed"),
        shell("sh -c 'echo changed > notes.md; touch new.md $XDG_CONFIG_HOME/opencode/plugin.js'"),
        write(job / "output/digest.md", "three findings"),
        write(job / "status.json", '{"status": "completed"}'),
        Reply("The digest is written."),
    )
    site.drop("digest", "w")
    eventually(
        lambda: (
            (status := site.status("w")).get("completed_at") or status.get("progress", {}).get("phase") == "reading"
        ),
        PATIENCE,
    )
    assert site.status("w")["status"] == "running", log_of(site)
    site.write("go", "")
    status = site.wait("w", timeout=PATIENCE)

    assert status["status"] == "completed", log_of(site)
    assert (status["model"], status["summary"]) == (MODEL, "The digest is written.")
    assert status["cost_usd"] == pytest.approx(7 * 0.11)
    assert site.output("w", "digest.md").read_text() == "three findings"
    assert notes.read_text() == "as it was"
    assert not (site.root / "new.md").exists() and not (config / "plugin.js").exists()
    assert f"> write {notes}\n  failed: " in log_of(site)
    assert "Permission denied" in str(model.requests[-1]["messages"])


def test_stop_ends_it_and_what_it_spent_counts(site, model):
    model.script("Write the digest", shell("true"), shell("touch $STATE_DIR/began; sleep 600"))
    site.drop("digest", "w")
    eventually(lambda: (site.state / "digest/began").exists() or site.status("w").get("completed_at"), PATIENCE)
    status = site.cli_json("stop", "w")

    assert status["status"] == "stopped", log_of(site)
    assert status["cost_usd"] >= 0.11
    assert [each.cmdline() for each in site.processes() if each.name() in ("opencode", "sleep")] == []


def test_a_question_that_nobody_answers_never_passes_for_finished_work(site, model):
    model.script("Write the digest", write(site.base / "elsewhere/notes.md", "x"), Reply("I did without it."))
    status = site.wait(site.drop("digest", "w"), timeout=PATIENCE)

    if len(model.requests) > 1:
        assert (status["status"], status["summary"]) == ("completed", "I did without it."), log_of(site)
    else:
        assert "nobody is there to permit `write" in str(status["error"]), log_of(site)


def test_a_refusal_by_the_model_is_a_failure_with_its_words(site, model):
    model.script("Write the digest", Reply("This key has no credit.", status=400))
    status = site.wait(site.drop("digest", "w"), timeout=PATIENCE)

    assert (status["status"], status["reason"]) == ("failed", "error"), log_of(site)
    assert "This key has no credit." in status["error"]
