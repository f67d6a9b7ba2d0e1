"""Reading a run's results."""

from tests.workers.agent_health.scenarios import recorded


def assert_as_expected(health, scenario):
    expected = recorded("expected")[scenario]

    def kinds(issues):
        return sorted((issue["dimension"], issue["severity"], issue["agent"]) for issue in issues)

    assert kinds(health["issues"]) == kinds(expected["issues"])
    assert (health["score"], health["total_checks"]) == (expected["score"], expected["total_checks"])
    assert health["unknown"] == []


def issues_of(health, dimension, agent=""):
    return [each for each in health["issues"] if each["dimension"] == dimension and each["agent"].startswith(agent)]


def unknown_of(health):
    return [(each["dimension"], each["agent"]) for each in health["unknown"]]


def patch(agent_id, node_id, field, value):
    return (
        f"as_patch_node_field\n  agent_id: {agent_id}\n  node_id: {node_id}\n"
        f'  field_name: {field}\n  field_value: "{value}"'
    )


def written_under(folder):
    """The text of every file there."""
    return "\n".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file())
