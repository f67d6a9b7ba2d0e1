import os

import pytest

from tests.workers.health_check.projects import CHAIN, record

CHECK = "witness-chain"
VECTORS = {
    "raw": "acc411c9332e57bb31fc54a96a965e390aa4bd0c59f8c0172bec1169f80f04f3",
    "stripped": "29062d0e51f6fa7de6484fb5c5f9df3141e73d20353eb469ea3e2c5a14b4cf2d",
}


def check_one(project, content, form):
    project.write("researches/bank/a.md", content)
    project.write(CHAIN, {"research_slug": "bank", "chain": [record(0, "a.md", VECTORS[form])]})
    return project.check(CHECK)


@pytest.mark.parametrize("form", VECTORS)
def test_both_forms_of_the_hash_are_accepted_and_named(plain, form):
    checked = check_one(plain, "# Test\n", form)

    assert (checked.troubled, checked.details["entries"], checked.details["broken_links"]) == ({}, 1, 0)
    assert checked.details["chains"][0]["hash_forms"] == {form: 1}
    assert f"{form} form" in checked.result.report


@pytest.mark.parametrize("form", VECTORS)
@pytest.mark.parametrize(("content", "cause"), [("# Test \n", "match the artifact"), ("# Test\r\n", "become CRLF")])
def test_any_other_byte_is_a_mismatch(plain, form, content, cause):
    checked = check_one(plain, content, form)

    assert checked.troubled == {CHECK: "fail"}
    assert checked.messages[0].endswith(cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"previous_hash": "sha256:" + "1" * 64}, "its previous_hash is not the hash before it"),
        ({"hash": "sha256:abc"}, "its hash is not sha256: and 64 hex digits"),
        ({"artifact": "gone.md"}, "its artifact is missing"),
        ({"artifact": "diagrams"}, "its artifact is missing"),
        ({"artifact": None}, "it names no artifact"),
        ({"artifact": "../../../outside.md"}, "its artifact is outside the project"),
        ({"artifact": "link.md"}, "its artifact is outside the project"),
    ],
)
def test_a_broken_record_is_named_and_the_others_still_verify(intact, change, cause):
    outside = intact.write("../outside.md", (intact / "researches/bank/01_case_brief.md").read_bytes())
    (intact / "researches/bank/link.md").symlink_to(outside)
    intact.edit(CHAIN, lambda document: document["chain"][1].update(change))

    checked = intact.check(CHECK)

    assert checked.severities == {f"witness/{CHAIN}/record-1/": "emergency"}
    assert checked.messages[0].startswith("is broken at record 1")
    assert checked.messages[0].endswith(cause)
    assert (checked.details["broken_links"], checked.details["chains"][0]["hash_forms"]) == (1, {"stripped": 2})


@pytest.mark.parametrize("removed", [0, 1])
def test_a_removed_record_breaks_the_next(intact, removed):
    intact.edit(CHAIN, lambda document: document["chain"].pop(removed))

    assert intact.check(CHECK).details["chains"][0]["broken_records"] == [removed]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda chain: chain.clear(), "empty"),
        (lambda chain: chain[0].update(sequence=1), "sequence"),
        (lambda chain: chain[2].update(timestamp="2020-01-01T00:00:00Z"), "times"),
        (lambda chain: chain[1].update(timestamp="yesterday"), "undated"),
    ],
)
def test_disorder_only_warns(intact, change, kind):
    intact.edit(CHAIN, lambda document: change(document["chain"]))

    assert intact.check(CHECK).severities == {f"witness/{CHAIN}/{kind}": "warning"}


def test_a_chain_as_people_save_it(intact):
    intact.edit(CHAIN, lambda d: d["chain"][1].update(sequence="1", hash=d["chain"][1]["hash"].upper()))
    intact.write(CHAIN, (intact / CHAIN).read_text().replace("\n", "\r\n").encode("utf-16"))

    assert intact.check(CHECK).troubled == {}


def test_a_chain_in_the_shared_folder_finds_its_research_by_slug(intact):
    intact.witness("bank", ["README.md", "../../CLAUDE.md"], ".keysarium/witness-chain/audit.json")
    intact.write(".keysarium/witness-chain/bad.json", {"research_slug": "../..", "chain": []})

    checked = intact.check(CHECK)

    assert (checked.details["entries"], checked.details["broken_links"]) == (5, 0)
    assert checked.severities == {"witness/.keysarium/witness-chain/bad.json/file": "emergency"}


def test_what_the_root_links_to_is_part_of_the_project(intact):
    intact.witness("bank", ["README.md", "../../lib/witness-chain.md"])
    (intact / "lib").symlink_to((intact / "lib").rename(intact.root.parent / "lib"))

    assert intact.check(CHECK).troubled == {}


def test_an_artifact_too_large_to_read_is_neither_verified_nor_broken(intact):
    os.truncate(intact / "researches/bank/01_case_brief.md", 1 << 34)

    checked = intact.check(CHECK)

    assert (checked.troubled, checked.result.verdict, checked.severities) == ({CHECK: "warn"}, "unknown", {})


def test_with_no_chain_there_are_no_details(fresh):
    assert fresh.check(CHECK).details is None
