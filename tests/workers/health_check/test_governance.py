import json

import pytest

from keysarium_worker.workers.health_check.mentions import Mentions
from tests.workers.health_check.projects import RULES, SHARDS

CHECK = "governance-integrity"
SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16 and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "backslashes": lambda text: text.replace("/", "\\\\"),
    "leading dot": lambda text: text.replace('".claude', '"./.claude'),
    "key case": lambda text: text.replace('"files"', '"Files "'),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_manifest_as_people_save_it(fresh, form):
    fresh.write(".keysarium.json", SAVED_AS[form]((fresh / ".keysarium.json").read_text()))
    (fresh / RULES[5]).unlink()

    checked = fresh.check(CHECK)

    assert checked.severities == {f"governance/file/missing/{RULES[5]}": "critical"}
    assert [checked.details[key] for key in ("shards", "rules", "commands", "orphaned")] == [9, 13, 3, 0]


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"files": "a"}', '{"files": [1]}', '{"files": [],}'])
def test_an_unusable_manifest_fails_and_makes_no_orphans(fresh, content):
    fresh.write(".keysarium.json", content)

    checked = fresh.check(CHECK)

    assert checked.severities == {"governance/source/.keysarium.json": "critical"}
    assert [gap.key for gap in checked.result.unchecked] == ["governance/file/"]


def test_a_file_of_only_a_mark_and_spaces_is_empty(fresh):
    fresh.write(RULES[5], " \r\n".encode("utf-16"))

    assert fresh.check(CHECK).messages == ["is empty (.keysarium.json names it)"]


@pytest.mark.parametrize(("last", "missing"), [("phase-ai-factory", []), ("bto-evaluation", []), (None, SHARDS[-1:])])
def test_with_no_manifest_the_standard_shards_are_required(plain, last, missing):
    for path in SHARDS[1:-1] + ([f".claude/shards/{last}.shard.md"] if last else []):
        plain.write(path)

    details = plain.check(CHECK).details

    assert (details["missing_files"], details["orphaned"]) == ([SHARDS[0], *missing], 0)


@pytest.mark.parametrize("name", [".skills-bto.json", ".bto-skills.json"])
def test_a_sibling_manifest_names_and_requires_its_files(fresh, name):
    fresh.write(".claude/commands/bto.md")
    fresh.write(name, json.dumps({"files": [".claude\\commands\\bto.md", ".claude/rules/gates.md"]}))

    assert fresh.check(CHECK).severities == {"governance/file/missing/.claude/rules/gates.md": "critical"}


def test_a_sibling_installed_alone_does_not_need_keysariums_shards(plain):
    plain.write(".claude/shards/feature-adr.shard.md")
    plain.write(".skills-feature-adr.json", {"files": [".claude/shards/feature-adr.shard.md"]})

    checked = plain.check(CHECK)

    assert (checked.troubled, checked.document["keysarium_project"]) == ({}, False)


def test_a_dead_mention_only_warns_in_a_plain_project(plain):
    plain.write(".claude/CLAUDE.md", "@.claude/rules/gone.md")

    assert plain.check(CHECK).severities == {"governance/file/missing/.claude/rules/gone.md": "warning"}


def test_orphans_are_found_at_any_depth_and_a_loop_of_folders_ends(fresh):
    fresh.write(".claude/commands/git/tidy.md")
    fresh.write(".claude/commands/.DS_Store")
    (fresh / ".claude/commands/git/again").symlink_to("..")

    assert fresh.check(CHECK).details["orphaned_files"] == [".claude/commands/git/tidy.md"]


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("See .claude/rules/a.md.", ["rules/a.md"]),
        ("[x](./.claude/rules/my%20rule.md#top), **.claude\\commands\\b.md**", ["commands/b.md", "rules/my rule.md"]),
        ("«.claude/rules/стиль.md», .claude/rules/a\\_b.md:12", ["rules/a_b.md", "rules/стиль.md"]),
        (".claude/rules/web/*.md", ["rules/web"]),
        ("`.claude/shards/`, .claude/shards/phase-*.md, .claude/rules/<name>.md, .claude/rules/{a,b}.md", []),
        ("~/.claude/rules/a.md, $HOME/.claude/rules/a.md, ../.claude/rules/a.md, .claude/agents/a.md", []),
    ],
)
def test_paths_in_claude_md(text, paths):
    assert sorted(Mentions(text).paths) == [f".claude/{path}" for path in paths]


@pytest.mark.parametrize(
    ("text", "name", "is_named"),
    [
        ("run /deploy.", "deploy.md", True),
        ("run /git:Deploy", "git/deploy.md", True),
        ("├── deploy.md", "deploy.md", True),
        ("the phase-9 shard", "phase-9.shard.md", True),
        ("see my rule", "my rule.md", True),
        ("run /deploy-all, or redeploy", "deploy.md", False),
    ],
)
def test_a_name_counts_as_a_whole_word(text, name, is_named):
    assert Mentions(text).names(f".claude/commands/{name}") == is_named
