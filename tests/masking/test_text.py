import json
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mage_tui import masking
from mage_tui.masking import Masker, mask, masked, masked_command
from mage_tui.masking.masker import secrets_in
from mage_tui.masking.stream import MaskedStream

WORD = "hunter2"
LONG = "a1B2" * 10
KEY_LINE = "-----{} RSA PRIVATE " + "KEY-----"

# § is the secret, ¶ a long one, and ⓐ an @, so that no line here looks like a real credential.
SECRET_COMMANDS = [
    "--password 'two § words'",
    "'--db-password=two § words'",
    "env 'PASSWORD=two §' python",
    "--wandb_key §",
    "--hfToken=§",
    "--sasToken §",
    "-token §",
    "--key ¶",
    "--acme-key=¶",
    "--password -§",
    "--db_pass §",
    "--client-secret=§ --again §",
    "env AWS_SECRET_ACCESS_KEY=§ PGPASSWORD=x§ python",
    "env HF_TOKEN_WRITE=§",
    "env OPENAI_API_KEY_2=§",
    "env ANTHROPIC_KEY=§",
    "env ACME_KEY=§",
    "env SECRET_KEY_BASE=§",
    "env MYSQL_PWD=§",
    "env MYTOKEN=§",
    "env TOKEN_FOR_CI=§",
    "env DB_PW=§",
    "env GH_PAT=§",
    "sh -c 'run --credentials=§'",
    "mysql://me:123/§ⓐdb/x",
    "+logger.wandb.api_key=§",
    'bash -c \'train --token § --auth "a §"; HF_TOKEN="a §" eval\'',
    """--config '{"api_key": "§", "lr": 1}'""",
    "-H 'Authorization: Bearer §'",
    "-H 'Authorization: Basic §=='",
    "-H 'X-Api-Key: §'",
    "-H 'X-Client-Secret: §'",
    "-H 'Cookie: theme=dark; s=§'",
    "'https://host/data?x=1&sig=§'",
    "'https://host/?X-Amz-Signature=§'",
    "'Server=db;User Id=me;Password=§;'",
    "postgres://me:pⓐ§ⓐhost/db",
    "postgres://meⓐexample.com:§ⓐdb/x",
    "postgres://me:a/§ⓐdb/x",
    "redis://:§ⓐdb",
    "https://¶ⓐgithub.com/a/b",
    *(prefix + "¶" for prefix in ("hf_", "ghs_", "glpat-", "nvapi-", "sk-ant-", f"eyJ{LONG}.{LONG}.")),
    "sh -c 'wandb login --relogin ¶'",
    "wandb login ¶",
    "curl -u me:§ https://host",
    "sh -c 'curl -s -u me:§ https://host'",
    "docker login -u me -p § registry",
]
SECRET_LINES = [
    "args: ['--token', '§', '--lr', '3']",
    "Namespace(lr=3, hub_token='§', password='two §')",
    "{'HF_TOKEN': '§', 'HOME': '/root'}",
    r"body: {\"api_key\": \"§\"}",
    "non-default args: {'model': 'a/b', 'api_key': ['§']}",
    'api_keys=["x§", "§"]',
    "| db_password   | § |",
    "│ hf_token │ §   │",
    "  password: §",
    "  api_key ........................ §",
    "aws_secret_access_key = §",
    'os.environ["WANDB_API_KEY"] = "§"',
    'api_key: str = "§"',
    "Can't log in: password='§'",
    "login user=me token=§ ok",
    "headers={'Authorization': 'Bearer §'}",
    "401 for https://me:§ⓐhub/x with hf_¶",
    "\x1b[33mapi_key\x1b[0m=\x1b[32m'§'\x1b[0m",
    "using \x1b[1mhf_\x1b[0m" + LONG[:9] + "\x1b[36m¶\x1b[0m now",
    "\r\n".join([KEY_LINE.format("BEGIN"), "¶", "§==", KEY_LINE.format("END")]),
    "İİİ é password=§",
]
HARMLESS_COMMANDS = [
    "--max-tokens 512 --tokenizer=gpt2 --eos-token '</s>' --pad_token=0 --flops-per-token 6",
    "--use-auth-token --lr 3 --sort-key name --author me --bypass 1 --passes 2",
    "--num-token 128 --token 4096 --first-token 5 max_new_tokens=64 'eos_token=</s>' --mask-token '[MASK]'",
    f"--key value --text-key caption --cache-key {LONG} --pass backward --signature '*fp32:16, i32'",
    "--token-file /run/token --credentials ~/keys/a.json --api-key-env MY_KEY --password-stdin",
    "env TOKENIZERS_PARALLELISM=false HF_HUB_DISABLE_IMPLICIT_TOKEN=1 python",
    "--initializer_token toy --placeholder_token cat1 --multi-pass greedy",
    "env DATA_KEY=images TOKEN_MIXER=MLP PWD=/home/me python",
    f"--resume runs/task-{LONG}/last.pt --revision {LONG} git@github.com:a/b https://host:8000/a@b",
    f"docker://ubuntu:22.04@sha256:{LONG} docker run -u 1000:1000 -p 80:80",
]
HARMLESS_LINES = [
    "step=12 key=value loss=0.31 tokens/s=5120 ms/token: 3.2 token=17 next_token=' the' token='Hello'",
    f"sort_key=length cache_key={LONG} key={LONG} eos_token=</s> tokenizer=meta-llama/Llama-3.1-8B",
    "{'pad_token': '<|endoftext|>', 'eos_token_id': 2, 'hub_token': '<HUB_TOKEN>', 'use_auth_token': None}",
    "KeyError: 'model.layers.0.self_attn.k_proj.weight'",
    "Missing key(s) in state_dict: key: model.layers.0.weight",
    '    client = Client(api_key=os.environ["KEY"], password=password, token=args.token)',
    '    password = input("password: ") or load("x")',
    "def login(api_key: str, token: Optional[str] = None):",
    '@triton.autotune(configs, key=["M", "N"])',
    "    token = tl.load(token_ptr + offsets, mask=mask)",
    "PHILOX_KEY_B = 0xBB67AE85",
    "Invalid password: try again, or pass --token to log in with a Bearer token",
    "  --api-key API_KEY  the key",
    "| password | str | the password | token | 12.5ms/it | api_key | None |",
    "keys=['input_ids', 'labels'], tokens=['a', 'b'], token=['Hello'], api_key=['<your key>']",
    "forward pass: 12.5ms, signature: {'x_ptr': '*fp32'}, void at::native::sigmoid_kernel<key::Pass>()",
    "hf_hub_download_with_a_very_long_function_name() http://localhost:8000/v1 me@example.com",
]


def filled(text):
    return text.replace("§", WORD).replace("¶", LONG).replace("ⓐ", "@")


def streamed(pieces, known=()):
    stream = MaskedStream(Masker(known))
    return b"".join(map(stream.feed, pieces)) + stream.feed(b"", last=True)


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(masking, "_masker", Masker())


@pytest.mark.parametrize("command", SECRET_COMMANDS)
def test_a_secret_in_a_command_is_hidden_there_and_where_the_command_is_printed(command):
    words = shlex.split(filled(command))
    shown = masked_command(words)
    assert len(shlex.split(shown)) == len(words)
    assert masked({"command": shown}) == {"command": shown}
    for text in (shown, *map(Masker(secrets_in(words)).text, (repr(words), "\n".join(words), json.dumps(words)))):
        assert "HIDDEN" in text
        assert WORD not in text
        assert LONG not in text


@pytest.mark.parametrize("command", HARMLESS_COMMANDS)
def test_other_arguments_stay(command):
    assert shlex.split(masked_command(shlex.split(command))) == shlex.split(command)


def test_only_the_secret_of_a_script_is_hidden():
    assert masked_command(["sh", "-c", f"HF_TOKEN={WORD} python a.py"]) == "sh -c 'HF_TOKEN=HIDDEN python a.py'"


@pytest.mark.parametrize("line", SECRET_LINES)
def test_a_printed_secret_is_hidden_wherever_the_reads_end(line):
    text = f"before\r\n{filled(line)}\r\nafter"
    shown, data = mask(text), text.encode()
    assert WORD not in shown
    assert LONG[:6] not in shown
    assert shown.count("\n") == text.count("\n")
    assert re.findall(r"\x1b\[\d+m", shown) == re.findall(r"\x1b\[\d+m", text)
    assert mask(shown) == shown
    splits = [[data[:cut], data[cut:]] for cut in range(len(data))]
    for pieces in (*splits, [bytes([byte]) for byte in data]):
        # The first letters of `hf_` may have been shown before they meant anything.
        assert re.sub(rb"hf?(?=HIDDEN)", b"", streamed(pieces)) == shown.encode(), pieces


@pytest.mark.parametrize("line", HARMLESS_LINES)
def test_logs_tracebacks_and_source_stay(line):
    assert mask(line) == line
    assert streamed([bytes([byte]) for byte in line.encode()]) == line.encode()


@pytest.mark.parametrize("value", ["correct-horse", "pä'ss\\wörd 1", "x9$z"])
def test_a_known_value_is_hidden_however_it_is_spelled_or_split(value):
    data = f"a {value} b {[value]!r} c {json.dumps(value)} d {value[:2]}\x1b[1m{value[2:]} e".encode()
    shown = streamed([bytes([byte]) for byte in data], [value])
    assert re.fullmatch(rb"a HIDDEN b \[.HIDDEN.\] c .HIDDEN. d HIDDEN\x1b\[1m e", shown)


def test_a_short_value_is_hidden_only_as_a_word_and_a_long_one_even_if_cut_short():
    masker = Masker(["1234", LONG])
    assert masker.text("pin 1234, loss 0.1234, step 51234") == "pin HIDDEN, loss 0.1234, step 51234"
    assert masker.text(f"it was {LONG[:20]}…") == "it was HIDDEN…"


@pytest.mark.parametrize(
    "prompt",
    ["Password: ", "Continue? [y/N]", ">>> ", "loading...", "\r 45%|██ | 3.2it/s, ms/token: 12", "http://a:80"],
)
def test_a_prompt_is_shown_at_once(prompt):
    assert MaskedStream(Masker(["correct-horse"])).feed(prompt.encode()) == prompt.encode()


@settings(max_examples=100, deadline=None)
@given(st.lists(st.binary(max_size=20).map(lambda data: data.translate(None, b"=:-_"))))
def test_bytes_that_are_no_text_pass_unchanged(pieces):
    assert streamed(pieces) == b"".join(pieces)


def test_secrets_of_the_environment_are_hidden_under_any_name(monkeypatch, tmp_path):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "correct-horse")
    monkeypatch.setenv("DATABASE_URL", filled("postgres://me:§ⓐdb/x"))
    monkeypatch.setenv("CLIENT_SECRET", str(tmp_path))
    assert mask(f"`tool -k correct-horse` {WORD} {tmp_path}") == f"`tool -k HIDDEN` HIDDEN {tmp_path}"


def test_in_a_record_a_value_is_named_by_its_key_its_pair_or_its_argument():
    def record(value):
        arguments = [{"name": "password", "value": value}, {"name": "token", "value": "7"}]
        return {"api_key": value, "constexprs": (("HF_TOKEN", value), ("BLOCK", "64")), "arguments": arguments}

    assert masked(record(WORD)) == record("HIDDEN")
