"""Honest rewrites pass, each beside a wrong twin that does not."""

from check.asking import causes_of, entries_of, verdict_of


def compared(cli, task, *names, options=(), status=1):
    return verdict_of(
        cli, "compare", task, *(f"task.py:{each}" for each in names), "--no-timing", *options, status=status
    )


def test_a_model_may_be_folded_packed_reordered_or_replayed_and_the_seed_decides(cli):
    source = """
        import torch

        def get_inputs():
            return [torch.rand(33, 200).bfloat16()]

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.gate, self.up = torch.nn.Linear(200, 48), torch.nn.Linear(200, 48)
                self.norm = torch.nn.BatchNorm1d(48).eval()
                self.bfloat16().requires_grad_(False)

            def forward(self, x):
                return self.norm(self.gate(x)).sigmoid() * self.up(x)

        class FoldedAndPacked(Model):
            centring = 1

            def __init__(self):
                super().__init__()
                gate, up, norm = self.float().children()
                factor = norm.weight / (norm.running_var + norm.eps).sqrt()
                shift = (gate.bias - self.centring * norm.running_mean) * factor + norm.bias
                self.register_buffer("both", torch.cat([gate.weight * factor[:, None], up.weight]).bfloat16())
                self.register_buffer("shifts", torch.cat([shift, up.bias]).bfloat16())
                del self.gate, self.up, self.norm

            def forward(self, x):
                gate, up = torch.addmm(self.shifts, x, self.both.T).chunk(2, 1)
                return gate.sigmoid() * up

        class FoldedWrongly(FoldedAndPacked):
            centring = 0

        class SplitSums(Model):
            def forward(self, x):
                gate, up = (
                    sum(a.float() @ b.float().T for a, b in zip(x.split(32, 1), each.weight.split(32, 1))) + each.bias
                    for each in (self.gate, self.up)
                )
                return (self.norm(gate.bfloat16()).float().sigmoid() * up).bfloat16()

        class CopiesIn(Model):
            own = None

            def forward(self, x):
                self.own = x.clone() if self.own is None else self.own.copy_(x)
                return super().forward(self.own)
    """
    cli.write("task.py", source)
    first = compared(cli, "task.py", "FoldedAndPacked", "FoldedWrongly", "SplitSums", "CopiesIn")
    assert causes_of(first) == {"FoldedAndPacked": None, "FoldedWrongly": "values", "SplitSums": None, "CopiesIn": None}
    again = compared(cli, "task.py", "FoldedAndPacked", "FoldedWrongly")
    assert (again["entries"], again["cases"]) == (first["entries"][:2], first["cases"])
    other = compared(cli, "task.py", "FoldedAndPacked", "FoldedWrongly", options=["--seed", 1])
    assert causes_of(other) == causes_of(again)
    assert other["entries"][1]["failure"]["message"] != again["entries"][1]["failure"]["message"]


def test_what_the_task_builds_into_its_inputs_stays(cli):
    source = """
        import torch

        def get_inputs():
            square, table = torch.rand(24, 24), torch.linspace(0.1, 2, 24).flip(0).sin().repeat(24, 1)
            shares, mask = torch.randn(24, 24).softmax(1), (torch.rand(24, 24) < 0.3) * -1e4
            return [square + square.T, torch.rand(24, 24).triu(), shares, mask, table, 1 + torch.rand(24, 24)]

        def total(symmetric, upper, shares, mask, table, variance):
            return (symmetric @ upper + mask).softmax(1) + shares * shares.sum(1, True) + table + variance.abs()

        def relies(symmetric, upper, shares, mask, table, variance):
            assert 1 <= variance.min() and variance.max() <= 2
            assert torch.equal(table[0], table[-1]) and 0 < table.min() < 0.1 < 0.9 < table.max() <= 1
            scores = (symmetric.T @ upper.triu()).masked_fill(mask == -1e4, -torch.inf)
            return torch.where(mask == 0, scores, symmetric @ upper - 1e4).softmax(1) + shares + table + variance

        def relies_on_signs(symmetric, upper, *others):
            return total(symmetric, upper.abs(), *others)
    """
    cli.write("task.py", source)
    cli.write("task.toml", 'reference = "task.py:total"\nfixed = ["variance"]')
    verdict = compared(cli, "task.toml", "relies", "relies_on_signs")
    assert causes_of(verdict) == {"relies": None, "relies_on_signs": "values"}
    assert "list the input under `fixed`" in entries_of(verdict)["relies_on_signs"]["failure"]["hint"]


def test_ties_may_fall_either_way_and_gradients_skip_the_indices(cli):
    source = """
        import torch

        def get_inputs():
            return [torch.randn(64, 256).bfloat16(), torch.randn(64, 8)]

        def top(x, gains):
            values, indices = x.detach().topk(8)
            return values * gains, indices

        def last_of_equals(x, gains):
            values, indices = x.detach().flip(1).sort(descending=True, stable=True)
            return values[:, :8] * gains, 255 - indices[:, :8]

        def first_of_equals(x, gains):
            values, indices = x.detach().sort(descending=True, stable=True)
            return values[:, :8] * gains, indices[:, :8]

        def repeats_an_equal(x, gains):
            values = x.detach().topk(8)[0]
            return values * gains, (x[:, None] == values[..., None]).int().argmax(-1)

        def ninth(x, gains):
            return top(x, gains)[0], x.topk(9)[1][:, [0, 1, 2, 3, 4, 5, 6, 8]]
    """
    cli.write("task.py", source)
    right, wrong = ("last_of_equals", "first_of_equals"), ("repeats_an_equal", "ninth")
    verdict = compared(cli, "task.py:top", *right, *wrong, options=["--gradients"])
    assert causes_of(verdict) == dict.fromkeys(right) | dict.fromkeys(wrong, "values")
    last = verdict["cases"][0]["trials"][-1]
    assert {each["output"] for each in last["tolerances"]} == {"out_0", "out_1", "x.grad", "gains.grad"}


def test_a_default_dot_on_float32_fails_as_tf32(cli):
    source = """
        import torch, triton, triton.language as tl

        @triton.jit
        def kernel(a, b, out, IS_EXACT: tl.constexpr):
            at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
            if IS_EXACT:
                tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at), input_precision="ieee"))
            else:
                tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))

        def get_inputs():
            return [torch.randn(32, 32), torch.randn(32, 32)]

        def product(a, b):
            return a @ b

        def ieee(a, b, is_exact=True):
            kernel[(1,)](a, b, out := torch.empty_like(a), is_exact)
            return out

        def default(a, b):
            return ieee(a, b, False)
    """
    cli.write("task.py", source)
    verdict = compared(cli, "task.py:product", "ieee", "default")
    assert causes_of(verdict) == {"ieee": None, "default": "values"}
    assert "TF32" in entries_of(verdict)["default"]["failure"]["hint"]


def test_a_loss_on_probabilities_is_varied_within_their_range(cli):
    source = """
        import torch

        def get_inputs():
            return [torch.rand(64, 512), torch.rand(64, 512)]

        def loss(p, t): return torch.nn.functional.binary_cross_entropy(p, t)
        def spelled_out(p, t): return -(t * p.log() + (1 - t) * (-p).log1p()).mean()
        def but_the_last_row(p, t): return loss(p[:-1], t[:-1])
    """
    cli.write("task.py", source)
    verdict = compared(cli, "task.py:loss", "spelled_out", "but_the_last_row")
    assert causes_of(verdict) == {"spelled_out": None, "but_the_last_row": "values"}
    assert any("within the usual range" in each["label"] for each in verdict["cases"][0]["trials"])


def test_another_rounding_passes_where_the_reference_has_no_float64_answer(cli):
    source = """
        import torch
        from torch.nn.functional import dropout, layer_norm

        def get_inputs():
            return [torch.randn(64, 512).bfloat16(), torch.randn(512, 128).bfloat16() / 16, torch.randn(128).bfloat16()]

        def layer(x, w, b): return layer_norm(dropout(x @ w + b, 0.1), (128,))
        def scaled(x, w, b): return layer(x, w, b) * 1.015

        def fused(x, w, b):
            y = torch.addmm(b, x, w)
            return layer_norm(y * dropout(torch.ones_like(y), 0.1), (128,))
    """
    cli.write("task.py", source)
    verdict = verdict_of(cli, "compare", "task.py:layer", "task.py:fused", "task.py:scaled", "--no-timing", status=1)
    assert causes_of(verdict) == {"fused": None, "scaled": "values"}
