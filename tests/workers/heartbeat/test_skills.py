import json
import os
import shutil

import pytest
from click.testing import CliRunner

from keysarium_worker.cli import group
from keysarium_worker.workers.heartbeat import skills

APPROVALS = ".keysarium/skill-approvals.json"


@pytest.fixture
def approve(home):
    def approve(*arguments, expect=0):
        result = CliRunner().invoke(group, ["--project", str(home.root), "approve-skill", *arguments])
        assert result.exit_code == expect, result.output
        return result

    home.write(".claude/skills/explore/SKILL.md", "explore")
    home.write(".claude/skills/review/SKILL.md", "review")
    home.write(".claude/skills/README.md", "no skill")
    return approve


def test_until_the_first_approval_it_is_one_info(home, approve):
    assert home.found("security/") == {"skill-approvals/none": "info"}
    assert approve("explore").stdout == "explore: approved\n"
    assert home.found("security/") == {"skill/review": "warning"}
    assert json.loads(approve("--all", "--json").stdout) == {"approved": ["review"], "unchanged": ["explore"]}
    assert home.found("security/") == {}


@pytest.mark.parametrize(
    "change",
    [
        lambda skill: (skill / "SKILL.md").write_text("exploit"),
        lambda skill: (skill / "scripts/.hidden.sh").write_text(""),
        lambda skill: (skill / "scripts/a.sh").rename(skill / "scripts/b.sh"),
        lambda skill: (skill / "scripts/a.sh").unlink(),
        lambda skill: (skill / "linked/notes.md").write_text("changed behind the link"),
    ],
)
def test_any_change_of_content_warns(home, approve, change):
    skill = home.write(".claude/skills/explore/scripts/a.sh", "").parents[1]
    os.symlink(home.write("outside/notes.md", "notes").parent, skill / "linked")
    approve("--all")
    change(skill)
    assert home.found("security/") == {"skill/explore": "warning"}
    approve(".claude/skills/Explore/")
    assert home.found("security/") == {}


def test_a_copy_a_cache_and_odd_files_change_nothing(home, approve, tmp_path):
    skill = home.root / ".claude/skills/explore"
    os.symlink(".", skill / "circle")
    os.symlink("loop", skill / "loop")
    copy = shutil.copytree(skill, tmp_path / "copy", symlinks=True)
    home.write(".claude/skills/explore/__pycache__/a.pyc", "")
    for folder in (skill, copy):
        os.mkfifo(folder / "pipe")
    assert skills.content_hash(skill) == skills.content_hash(copy)


def test_a_skill_too_large_to_hash_is_unchecked_and_cannot_be_approved(home, approve):
    approve("--all")
    os.truncate(home.write(".claude/skills/review/data.bin", b"\0\0"), 1 << 32)
    assert [gap.why for gap in home.beat().unchecked] == [".claude/skills/review: it is larger than 256 MiB"]
    assert "review cannot be read, so nothing was approved" in approve("--all", expect=1).stderr


def test_wrong_usage_approves_nothing(home, approve):
    assert "did you mean 'explore'?" in approve("review", "explor", expect=2).stderr
    approve("..", expect=2)
    approve(expect=2)
    approve("review", "--all", expect=2)
    assert not (home.root / APPROVALS).exists()


def test_approving_all_forgets_skills_that_are_gone(home, approve):
    approve("--all")
    shutil.rmtree(home.root / ".claude/skills/review")
    assert home.found("security/") == {}
    approve("--all")
    assert list(json.loads((home.root / APPROVALS).read_text())["skills"]) == ["explore"]


@pytest.mark.parametrize("damage", ["<<<<<<< HEAD", '{"version": 1, "skills": {"explore": 1}}'])
def test_damaged_approvals_warn_and_are_kept_aside_by_the_next_approval(home, approve, damage):
    home.write(APPROVALS, damage)
    result = home.beat()
    assert [each.key for each in result.findings] == ["security/skill-approvals/damaged"]
    assert "it is kept as skill-approvals.json.damaged-" in approve("--all").stderr
    assert [path.read_text() for path in home.root.glob(f"{APPROVALS}.damaged-*")] == [damage]
    assert home.found("") == {}


def test_real_skills_are_approved_and_hold_no_secret(home, approve, test_data):
    for skill in (test_data / "corpus/keysarium-skills").iterdir():
        shutil.copytree(skill, home.root / ".claude/skills" / skill.name, dirs_exist_ok=True)
    approve("--all")
    assert home.found("security/") == {}
