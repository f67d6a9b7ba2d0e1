"""The Compose file as Compose reads it, and its commands run as plain processes. No Docker engine is needed."""

import http.client
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.site import GATED, shell_worker

CHECKOUT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]


@pytest.fixture
def resolve(site):
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]):
            version = subprocess.run([*compose, "version", "--short"], capture_output=True, text=True).stdout
            # conda-forge's build calls itself "dev".
            if version.strip() == "dev" or [int(number) for number in re.findall(r"\d+", version)] >= [2, 24]:
                break
    else:
        pytest.skip("Docker Compose 2.24 or newer is not installed")
    shutil.copy(CHECKOUT / "docker-compose.yml", site.base)  # away from a developer's own .env

    def resolve(*arguments, **variables):
        env = {name: site.env[name] for name in ("PATH", "HOME")} | variables
        command = [*compose, *arguments, "config", "--format", "json"]
        done = subprocess.run(command, cwd=site.base, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)["services"]

    return resolve


@pytest.fixture
def inside(site):
    """Gives a command of the file as a container would get it, but on loopback and a free port."""
    site.env |= {"PATH": f"{Path(sys.executable).parent}:{site.env['PATH']}", "KEYSARIUM_PROJECT": str(site.root)}

    def inside(words, port=0):
        words = (word.replace("$$", "$").replace("0.0.0.0", "127.0.0.1").replace("8765", str(port)) for word in words)
        return [word for word in words if word != "CMD"]

    return inside


def health(site, command):
    return site.spawn(command=command, stderr=subprocess.DEVNULL).wait()


def test_with_no_settings_it_is_the_daemon_and_the_page(resolve):
    services = resolve()
    assert set(services) == {"daemon", "web"}
    assert services["daemon"]["user"] == "1000:1000"
    assert services["daemon"]["volumes"][0]["source"].endswith("/examples/project")


def test_every_service_is_unprivileged_and_watched_and_only_the_page_is_published(site, resolve):
    (site.base / "secrets.env").write_text("SHOP_KEY='a$b'\n")
    settings = {"KEYSARIUM_UID": "501", "KEYSARIUM_GID": "20", "KEYSARIUM_WEB_PORT": "9000", "KEYSARIUM_WEB_TOKEN": "t"}
    services = resolve("--profile", "cluster", KEYSARIUM_PROJECT=str(site.root), **settings)
    assert set(services) == {"daemon", "web", "redis", "node"}
    for name, service in services.items():
        assert service["init"] and service["restart"] == "unless-stopped" and service["healthcheck"]["test"]
        assert service["user"] == ("redis" if name == "redis" else "501:20")
        published = [(port["host_ip"], port["published"]) for port in service.get("ports", [])]
        assert published == ([("127.0.0.1", "9000")] if name == "web" else [])
        if name != "redis":
            assert service["volumes"][0]["source"] == str(site.root)
            assert service["environment"]["SHOP_KEY"].replace("$$", "$") == "a$b"
            assert service["environment"].get("KEYSARIUM_WEB_TOKEN") == ("t" if name == "web" else None)


def test_all_that_the_image_copies_is_sent_to_the_build():
    copies = re.findall(r"^COPY (.*) \S+$", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)
    copied = set(" ".join(copies).split())
    assert copied == set(re.findall("^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE))
    assert copied and all((CHECKOUT / name).exists() for name in copied)


def test_the_daemon_is_healthy_only_while_it_lives_and_stops_its_workers_as_it_leaves(site, inside):
    site.configure(shell_worker("slow", GATED))
    command, check = inside(SERVICES["daemon"]["command"]), inside(SERVICES["daemon"]["healthcheck"]["test"])
    daemon = site.spawn(command=command)
    site.wait_started(site.drop("slow", "w"))
    assert health(site, check) == 0
    daemon.terminate()
    assert daemon.wait() == 0
    assert site.status("w")["status"] == "stopped"
    assert health(site, check) == 1


def test_the_page_makes_up_a_token_when_it_is_given_none(site, inside):
    def status(**headers):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("GET", "/api/workers", headers=headers)
        return connection.getresponse().status

    command = inside(SERVICES["web"]["command"])
    web = site.spawn(command=command, env={"KEYSARIUM_WEB_TOKEN": ""}, stdout=subprocess.PIPE, text=True)
    token = re.search("sign in with ([0-9a-f]{32})$", web.stdout.readline())[1]
    port = int(re.search(r":(\d+)/", web.stdout.readline())[1])
    assert (status(), status(Authorization=f"Bearer {token}")) == (401, 200)
    check = inside(SERVICES["web"]["healthcheck"]["test"], port)
    assert health(site, check) == 0
    web.kill()
    web.wait()
    assert health(site, check) == 1
