import pytest

from keysarium_worker.workers.session_health.masking import masked

SECRET = "Zq7" + "hunter2x"
LEAKS = [
    "export API_KEY={}",
    "DB_PASSWORD='{} and more' ./run",
    "AWS_SECRET_ACCESS_KEY={} aws s3 ls",
    '{{"token": "{}"}}',
    "curl -H 'Authorization: Bearer {}' x",
    "curl -H 'Authorization: Basic {}' x",
    "curl -H 'X-Api-Key: {}' x",
    "curl -u admin:{} x",
    "curl 'https://x.test/?access_token={}&a=1'",
    "git push https://me:{}@x.test/r.git",
    "psql postgres://app:p@{}@db/x",
    "deploy --token {} now",
    "mysql -uroot -p{} app",
    "docker login -u me -p {}",
    "The password is {}.",
    "Incorrect API key provided: {}",
    "use sk-ant-oat01-{}",
    "use ghp_{}",
    "use eyJhbGciOiJI.{}.sig",
    "use {}0123456789abcdefghij",
    "-----BEGIN RSA " + "PRIVATE KEY-----\n{}",
]


@pytest.mark.parametrize("text", LEAKS)
def test_a_credential_is_masked_wherever_the_quote_is_cut(text):
    for limit in range(5, 90, 4):
        assert SECRET[:3] not in masked(text.format(SECRET), limit)


@pytest.mark.parametrize(
    "text",
    [
        "python3 -m unittest tests.test_missing",
        "mkdir -p build && git push -u origin fix/token-refresh",
        "[AUTO-IMP-ISSUE-42] Fix the password reset page",
        "Fix auth: refresh expired sessions",
        "All tests pass: 42 of 42",
        "The token is missing",
        "cat /srv/app/src/components/v2/AccountSettingsPanel.tsx",
        "https://x.test/o/r/pull/57",
    ],
)
def test_ordinary_text_stays(text):
    assert masked(text, 200) == text


def test_a_known_secret_that_holds_another_is_masked_whole():
    assert masked("saw plum-orchard", 80, ["plum", "plum-orchard"]) == "saw •••"
