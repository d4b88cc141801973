"""ATen operations, as TorchScript saves them, against torch. The graph runs in NumPy, which needs no compile."""

import numpy as np
import pytest

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.aten_dispatch import call_operator
from mjx_gauge.policy.network.aten_linalg import LINALG_OPERATORS
from mjx_gauge.policy.network.io import ReadOptions
from mjx_gauge.policy.network.limits import limit_work
from mjx_gauge.policy.network.reference_runtime import create_numpy_runtime
from mjx_gauge.policy.network.symbolic import make_constant
from mjx_gauge.policy.network.torch_tensor import create_tensor
from mjx_gauge.policy.network.torchscript import TorchScriptReader
from tests.torch_jit import TorchRuntime, compile_function

torch = pytest.importorskip("torch")
F = torch.nn.functional

# x is (1, 24), m is (4, 6), seq is (1, 2, 12) and image is (1, 2, 3, 4). w (2, 2, 3) and s (4, 4) are constants.
EXPRESSIONS = """
m.t().contiguous().view(-1, 2)[1::3]
m.movedim(0, 1).unflatten(0, [2, 3]).flatten(1).narrow(1, -3, 2)
torch.cat(m.tensor_split(3), 0) + torch.stack(m.unbind(1), 1) + torch.cat(m.split([1, 5], 1)[::-1], 1)
m.unfold(1, 3, 2)
m.diagonal(1) + m.diag(-1).sum() + m[0].diag_embed(1).sum(1)[:4]
m.as_strided([2, 3], [5, 2], 1) + m.as_strided([2, 3], m[:, ::2].stride(), m[1:].storage_offset() + m.t().stride(1))
m + torch.eye(4, 6) + torch.arange(1, 13, 2) + torch.linspace(0, 1, 6) + m.new_full([6], 3) + torch.ones_like(m).tril(1)
m + torch.arange(-1.5, 7.2, 1.5, dtype=torch.long) + torch.range(0.5, 5.5, 1.5, dtype=torch.int32)
m + torch.linspace(-2.9, 9.9, 6, dtype=torch.long) + torch.logspace(0.5, 3.5, 6, dtype=torch.long)
m[0, 0] + torch.range(0.0, 0.3, 0.1) + torch.range(1, 3)
m[0, 0] + ((s.double() + 1e-9).float() - s) * 1e9 + (s.clone().add_(s.double() * 1e-9) - s) * 1e9
m[0, 0] + ((s.double() + 1e-9).to(s.double()) - s).float() * 1e9 + (s * 900).to(torch.float8_e4m3fn).float()
m[0, 0] + torch.quantize_per_tensor(s * 9, 1e-9, 0, torch.qint32).dequantize()
m * float(torch.quantize_per_tensor(s, 0.1, 0, torch.qint8).is_quantized) + float(s.is_quantized)
m * torch.tensor([[1.5], [2.0], [-1.0], [0.0]])
torch.vstack([m, m[0]]).tile([2]).rot90(1, [0, 1]).fliplr()
torch.stack(torch.meshgrid([m[0], m[1]], indexing="xy"))
F.pad(seq, [2, 1], "reflect") + F.pad(seq, [1, 2], "circular") + F.pad(seq, [4, -1], "replicate")
m.diff(2, 1)
m.index_add(1, torch.tensor([0, 4]), m[:, 1:3], alpha=2).index_fill(0, torch.tensor([2]), 7.0)
m.take_along_dim(m.argsort(1, True), 1)
m[m[:, 0].argmax()] + m[int(m[:, 1].argmin())] * float(m.sum())
m[torch.tensor([True, False, True, True])][:, torch.tensor([5, 0])]
m.slice_scatter(m[:, :2] * 2, 1, 3, 5).select_scatter(m[0], 0, 2)
((m * 9).long() // 2) ** 2 + torch.div((m * 9).long(), 4, rounding_mode="trunc") + (m * 300).long().to(torch.uint8)
((m > 0) & ~(m > 0.5) | (m < -0.5)).to(m.dtype)
m.round(decimals=1) + m.frac() + m.sinc() + m.square() + m.exp2() + m.erfc() + torch.hypot(m, m + 1)
m.logit(0.7) + torch.hypot(m * 1e20, m * 3e20) / 1e20 + (m.abs() * 1e20 + 1).acosh() + torch.hypot(m * 0, m * 0)
F.hardtanh((m * 9).long(), -1.5, 2.5) + F.threshold((m * 9).long(), -1.5, 2.5)
F.avg_pool2d((image * 9).long(), [2, 3], 1, [1, 1], False, False)
m.sigmoid().logit(0.3) + m.clamp(max=0.2) + torch.fmax(m, m.log()) + m.log().isfinite()
F.hardshrink(m) + F.softshrink(m) + F.tanhshrink(m) + F.softmin(m, 1) + F.threshold(m, 0.1, 2.0) + F.rrelu(m)
m.std(False) + m.var(1, True, True) + m.std(0, correction=0) + torch.var_mean(m, 0)[0] + m.median(1, True)[0]
m.max() + m.amin(0) + m.prod(0) + m.cumprod(1) + m.median() + m.count_nonzero() + (m > 0).any(0) + (m > -0.9).all()
m.norm() + torch.linalg.norm(m, 1, 0) + torch.linalg.vector_norm(m, float("inf"), [1], True)
F.cosine_similarity(m, m.flip(0)) + F.pairwise_distance(m, m.flip(1)) + F.mse_loss(m, m.flip(0))
torch.bucketize(m, torch.tensor([-0.5, 0.0, 0.5]))
torch.outer(m[0], m[1]) + torch.tensordot(m, m, [[0], [0]]) + torch.einsum("ij,ik", m, m) + torch.inner(m[0], m[1])
torch.addmm(m[0], m[:, :4], m, beta=0.5, alpha=2) + torch.kron(m[:2, :2], m[:2, :3])
F.bilinear(m[:, :2], m[:, 3:], w)
torch.rms_norm(m, [6], m[0]) + F.layer_norm(m, [4, 6]) + torch._weight_norm(m, m[:, :1], 0)
F.conv1d(seq[0], w[:, :, :2], padding="same")
torch.conv_tbc(x.view(6, 2, 2), w, s[0, :3], 1)
F.conv_transpose1d(seq, w, m[0, :4], stride=3, padding=2, output_padding=1, groups=2, dilation=2)
F.max_pool1d(seq, 3, 2, 1, ceil_mode=True) + F.avg_pool1d(seq, 3, 2, 1, True) + F.avg_pool1d(seq, 3, 2, 1, True, False)
F.adaptive_avg_pool1d(seq, 5) + F.adaptive_max_pool1d(seq, 5) + F.interpolate(seq, 5)
F.interpolate(image, [6, 8], mode="bilinear", align_corners=True) + F.interpolate(image, None, 2.0, "bilinear")
F.pixel_shuffle(image.view(1, 4, 2, 3), 2)
F.scaled_dot_product_attention(image, image, image, torch.ones(3, 3).tril(-1) > 0, scale=0.3)
m.quantile(0.3) + m.quantile(0.6, 0, interpolation="nearest") + m.quantile(0.5, -1, True, interpolation="midpoint")
m.quantile(torch.tensor([0.1, 0.9]), 1, interpolation="higher") + m.quantile(0.2, None, True, interpolation="lower")
m.log().nanquantile(0.4, 0).nan_to_num() + m.log().quantile(0.4, 0).isnan() + m.log().nanmean() + m.log().nansum(0)
torch.stack(torch.gradient(m)) + torch.gradient(m, spacing=0.5, dim=1, edge_order=2)[0] + m.kthvalue(2, 0)[0]
torch.gradient(m, spacing=[torch.tensor([0.0, 1.0, 1.5, 4.0])], dim=[0], edge_order=2)[0]
torch.cumulative_trapezoid(m, m[0], dim=1) + torch.trapezoid(m[:, 1:], dx=0.5, dim=0)
torch.row_stack([m[0], m[1]]).diagflat(1)
m.cov() + m.corrcoef() + m.cov(correction=2, fweights=torch.arange(6), aweights=m[0].abs()) + F.pdist(m, 3.0)[2:]
torch.linalg.matrix_norm(image, 1) + torch.linalg.matrix_norm(image, -float("inf"), [3, 2]) + torch.linalg.norm(m, -1)
F.smooth_l1_loss(m, m.flip(0), beta=0.5) + F.huber_loss(m, -m, "none", 0.7) + F.l1_loss(m, -m, reduction="sum")
F.kl_div(m, m.relu(), reduction="none") + F.kl_div(m, -m, reduction="batchmean", log_target=True)
F.binary_cross_entropy(m.relu(), m.flip(0).abs(), m[0], reduction="none") + F.soft_margin_loss(m, m.flip(1).sign())
F.binary_cross_entropy_with_logits(m, m.abs(), m[1], reduction="none", pos_weight=m[0].abs())
F.poisson_nll_loss(m, m.abs() * 3, full=True, reduction="none") + F.poisson_nll_loss(m.abs(), m, False)
F.hinge_embedding_loss(m, m.flip(0).sign(), 0.5, reduction="none") + F.margin_ranking_loss(m, -m, m.flip(1).sign(), 0.2)
F.cosine_embedding_loss(m, m.flip(1), m[:, 0].sign(), -0.2) + F.triplet_margin_loss(m, -m, m.flip(1), swap=True)
F.cross_entropy(m, torch.tensor([1, 5, 2, 0]), m[0].abs(), ignore_index=2, label_smoothing=0.1)
F.nll_loss(image, image.flip(3).argmax(1), reduction="none") + F.cross_entropy(m, m.softmax(1).flip(0), m[0].abs())
m[0, 0] + torch.linalg.matrix_norm(w, 2) + torch.linalg.matrix_norm(w, "nuc") + torch.linalg.svdvals(w)
m[0, 0] + (w @ w.mT).det() + (w @ w.mT).logdet() + torch.linalg.cholesky(w @ w.mT) + torch.linalg.eigvalsh(w @ w.mT)
m[0, 0] + torch.linalg.solve(w @ w.mT + torch.eye(2), w) + torch.linalg.pinv(w).mT
m[0, 0] + w[:, :, :2].matrix_exp().matrix_power(-2) + (w @ w.mT + torch.eye(2)).inverse()
m[0, 0] + w.lgamma() + (w + 2).digamma() + (w * 0.9).erfinv() + w.i0() + torch.special.ndtri(w.sigmoid())
m + torch.hann_window(6) + torch.hamming_window(6, False, 0.6) + torch.blackman_window(6) * torch.bartlett_window(6)
m[0, 0] + w.cummax(2)[0] + w.cummin(0)[1] + w.logcumsumexp(1) + w[0].trace() + torch.vander(w[0, 0], 4).sum(1)
m + ((torch.arange(6) << 2) ^ 5 | 1) + torch.arange(6).gcd(torch.tensor(4)) + torch.bincount(torch.tensor([1, 1, 5]))
m[0, 0] + torch.searchsorted(torch.arange(4) / 4, w, right=True) + torch.isin(torch.arange(3), torch.tensor([2, 7]))
torch.combinations(m[0], 3).sum(1) + torch.combinations(m[1, :4], 3, True).prod(1)
torch._C._nn.pad_sequence([m, m[1:]], False, 2.0).sum(1) + torch._C._nn.pad_sequence([m[3:], m], True, 0.0, "left")
m[:, :4].matrix_power(5) + torch.linalg.matrix_power(m[:, 2:], 0) + m.dist(m.flip(0), 3.0) + m[0, :4].isreal()
torch.block_diag(m[0], m[:2, :3], m[0, 0])
torch.fft.fftshift(m) + torch.fft.ifftshift(m[:3], [0]).sum(0) + torch.channel_shuffle(x.view(1, 4, 6), 2)
m[0, 0] + torch.fft.irfft(torch.fft.rfft(w, 4) * w.flip(0) + 1, 3, norm="ortho") + torch.fft.fftn(w).abs()
m[0, 0] + torch.fft.ifft2(w, [2, 4])[..., 1:].conj().imag + torch.fft.fft(w, dim=0).real + torch.fft.fftfreq(3, 0.5)
m[0, 0] + torch.view_as_real(torch.polar(w.abs(), w).mH @ torch.complex(w, w.flip(2)).exp()).sum(0)
m[0, 0] + torch.linalg.qr(w.mT)[0] + torch.linalg.qr(w.mT, "complete")[1] + torch.linalg.qr(w, "r")[1].mT
m[0, 0] + torch.linalg.svd(w, False)[0] @ torch.linalg.svd(w, False)[2] + w.svd()[0] @ w.svd()[2].mT
m[0, 0] + torch.linalg.eigh(w @ w.mT)[1].square() + torch.linalg.eigvals(w[:, :, 1:]).abs().max() + torch.linalg.cond(w)
m[0, 0] + torch.cholesky_solve(w, w[..., 1:] + 3, True) + torch.linalg.solve_triangular(w[..., 1:] + 2, w, upper=False)
m + torch.kaiser_window(6, True, 3.0) + torch.special.bessel_j1(w).sum() + torch.igamma(w + 2, w + 1).polygamma(1).sum()
m[0, 0] + torch.linalg.vander(w[0, 0], N=2).t() + torch._unique2(w.round(), True, True, True)[2]
m[0, 0] + torch.linalg.lu(s)[0] + torch.linalg.lu(s)[1] * torch.linalg.lu(s.t())[2] + torch.linalg.lu_factor(s)[1]
m[0, 0] + torch.linalg.lu_solve(torch.linalg.lu_factor(s)[0], torch.linalg.lu_factor(s)[1], s + 1, adjoint=True)
m[0, 0] + torch.linalg.ldl_solve(torch.linalg.ldl_factor(s)[0], torch.linalg.ldl_factor(s)[1], s.cos())
m[0, 0] + torch.linalg.lstsq(s[:, :2], s.cos())[0] + torch.linalg.lstsq(s[:, :2], s.cos(), driver="gelsd")[1]
m[0, 0] + torch.linalg.pinv(s, atol=1.5) + torch.linalg.matrix_rank(w.view(3, 4)) + torch.linalg.inv_ex(s)[0]
m[0, 0] + torch.orgqr(s.geqrf()[0], s.geqrf()[1]) + torch.ormqr(s.geqrf()[0], s.geqrf()[1], s, False, True)
m[0, 0] + torch.cholesky_solve(w[0, :, :2], w[..., 1:] + 3) + torch.linalg.vander(w[0, :, :2])
m[0, 0] + s.to(15).float() + (s * 3).half().float() + torch.special.legendre_polynomial_p(s, 3) + s.frexp()[0]
m[0, 0] + s.scatter_reduce(1, (s > 0).long(), s, "mean", include_self=False) + s.round().mode(0)[0] + s.histc(4)
m[0, 0] + F.embedding_bag(torch.tensor([0, 2, 1]), s, torch.tensor([0, 2])) + s.round().nonzero_static(size=2)[1, 1]
m[0, 0] + torch.istft(torch.stft(s.view(-1), 6, 2, 4, s[1], return_complex=True), 6, 2, 6, w[1].view(-1) + 2)
m[0, 0] + F.grid_sample(s.view(1, 1, 4, 4), F.affine_grid(w[:1], [1, 1, 3, 5], False), "bilinear", "reflection", False)
m[0, 0] + F.max_unpool1d(s[None, :, :2], F.max_pool1d_with_indices(s[None], [2])[1], [2])
F.interpolate(image, [5, 3], mode="bicubic") + F.interpolate(image, [5, 3], mode="nearest-exact")
F.interpolate(image, [5, 2], mode="bicubic", antialias=True)
F.interpolate(image, [2, 3], None, "bilinear", True, None, True)
F.fold(F.unfold(image, [2, 2], [1, 1], [1, 0], [1, 2]).square(), [3, 4], [2, 2], [1, 1], [1, 0], [1, 2])
m.renorm(2, 0, 1.2) + m.log().nanmedian(0)[0].nan_to_num() + m.log().median(0)[0].isnan() + m.addr(m[:, 0], m[0])
m.index_put([torch.tensor([1, 1, 3])], m[:3], True) + m.masked_scatter(torch.arange(6) > 3, m.flip(0))
F.batch_norm(m, None, None, m[0], m[1], True) + torch.einsum("ii->i", m[:, :4]).sum()
m * torch.full_like(torch.arange(6), 0.5, dtype=torch.float32) + (3 ** (torch.arange(6) + 14)) % 7
m[0, 0] + s.round().topk(3)[1] + s.round().topk(3, 0, False, False)[1].t() + s.round().kthvalue(2, 1, True)[1]
m[0, 0] + (torch.arange(40) % 3).argsort(0, True) + (torch.arange(40) % 3).argsort(stable=True) + s.log().topk(1)[1][0]
m[0, 0] + (torch.arange(40) % 3).mode()[1] + (s > 0).sort(1, True)[1] + m.topk(2, sorted=False)[0].sum()
m[0, 0].cumprod(0) + m[0, 1].topk(1)[0] + m[0, 2].sort()[0] + m[0, 3].median(0)[0] + s[0, 1].cummax(0)[0]
m + m[:, :0] @ torch.ones(0, 6) + m[:, :0].var(1, keepdim=True).isnan() + torch.range(1, 3.5, 0.5)
m[0, 0] + ((s.double() + 1e6) - 1e6).float() + s.to(24).float() + (s * 9).long().addmm(s.long(), s.long(), beta=2.5)
m[0, 0] + torch.view_as_real(torch.exp(1j * s).tril().flip(0)[torch.tensor([2, 0])].t() @ s[:2].to(torch.complex64))
m[0, 0] + torch.fft.fft(s).var(0) + torch.fft.fft(s).norm() + torch.vdot(s[0] * 1j, torch.fft.fft(s)[1]).real
m[0, 0] + torch.linalg.pinv(s[:3] + 1j * s[1:]).imag + torch.linalg.lu(s.cos() + 1j * s)[2].conj().imag[:, :3]
torch.fake_quantize_per_tensor_affine(m, 0.1, 3, -4, 7) + torch.quantize_per_tensor(s, 0.1, 3, 12).dequantize()[:, :1]
m[0, 0] + torch.fake_quantize_per_channel_affine(s, s[0].abs() + 0.1, torch.arange(4).int(), 1, 0, 5)
m[0, 0] + torch.ctc_loss(s.view(4, 1, 4).log_softmax(2).tile([2, 2, 1]), torch.tensor([1, 1, 3, 2, 3]), [8, 5], [3, 2])
m[0, 0] + torch.segment_reduce(s, "mean", lengths=torch.tensor([1, 3])) + torch.hash_tensor((s * s * 9).long(), [0])
m[0, 0] + torch.segment_reduce(s, "max", offsets=torch.tensor([[0, 0, 3, 4]] * 4), axis=1, initial=-0.5)
m[0, 0] + F.grid_sample(s.view(1, 1, 4, 4), w.view(1, 2, 3, 2) * 1.3, "bicubic", "reflection", True)
torch._C._nn.fractional_max_pool2d(x.view(1, 1, 4, 6), [2, 2], [3, 4], s[:1, None, 1:3].abs())[0]
torch._C._nn._upsample_lanczos2d_aa(image, [5, 2], False, None)
torch._C._nn._upsample_inter_area2d(image, [5, 2], None)
torch._C._nn._upsample_inter_area2d(image, [2, 3], None) + F.hinge_embedding_loss(m, m.round(), 0.5)
F.multi_margin_loss(m, torch.tensor([1, 5, 2, 0]), 2) + F.multilabel_margin_loss(m[:, :2], torch.tensor([[1, -1]] * 4))
"""

# Each leaves its result in y, which starts as a copy of m.
MUTATIONS = """
y.t()[1:3].mul_(2)
y.view(-1)[::5].zero_()
y[:, 1:].reshape(-1).add_(1); y[1:].reshape(-1).add_(2)
y.t().contiguous().add_(1); y[1].contiguous().add_(2)
row = y[0]; y.mul_(3); y[2] = row
a, b = y.chunk(2, 1); a.copy_(b); b.clamp_(min=0.0)
y.to(torch.float32).add_(1); y.to(torch.float32, copy=True).add_(2); y.detach().neg_()
y[y > 0] = 0.5; y.masked_fill_(m < -0.5, 2.0)
row = y[0]; y.unsqueeze_(0); row.fill_(4.0); y = y.sum(1)
torch.tanh(m[0], out=y[1])
y[1:].fill_diagonal_(2.0); torch.nn.init.zeros_(y[0])
"""


def convert_statement(statement, path):
    """Return a TorchScript function that runs `statement`, and the runtime of its conversion."""
    prologue = "m = x.view(4, 6); seq = x.view(1, 2, 12); image = x.view(1, 2, 3, 4); y = m.clone()"
    constants = "w = torch.arange(12).sin().view(2, 2, 3); s = torch.arange(16).square().sin().view(4, 4)"
    lines = f"{prologue}; {constants}; {statement}; return y.reshape(-1)".split("; ")
    function = compile_function("\n  ".join(["def forward(x):", *lines]) + "\n", {"torch": torch, "F": F})
    function.save(str(path))
    return function, create_numpy_runtime(*TorchScriptReader(path, ReadOptions(input_widths=(24,))).convert())


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("m[0, :2] @ torch.linalg.eigh(w[0] @ w[0].t())[1][:, 1]", "arbitrary sign"),
        ("m[0, :2] @ torch.linalg.svd(w[0])[0][:, 0]", "arbitrary sign"),
        ("torch.fft.rfft(m).abs()", "aten::fft_rfft"),
        ("(m[0, 0] * torch.fft.fft(w)).real", "aten::mul"),
        ("torch.linalg.svd(s)[0][0, 1] * torch.linalg.svd(s)[0][0, 2] * m", "arbitrary sign"),
        ("torch.linalg.eigh(torch.complex(s, s))[1].square().real[0, 1:].sum() * m", "arbitrary sign"),
        ("m.sign().topk(3)[1].float()", "order of equal values"),
        ("m + torch.fft.fft(w).real.zero_().sum()", "aten::zero_"),
        ("torch.relu_(torch.quantize_per_tensor(m, 0.1, 0, torch.qint8)).dequantize()", "on a quantized tensor"),
        ("torch.quantize_per_tensor(m, 0.1, 0, torch.qint8)[0].dequantize()", "on a quantized tensor"),
        ("m + torch.zeros(200000).argsort()[5]", "order of ties"),
        ("m + torch.fft.fft(w, 1000000000).abs().sum()", "exceeds the limit"),
    ],
)
def test_operation_that_would_differ_from_torch_is_rejected(expression, message, tmp_path):
    with pytest.raises(InputError, match=message):
        convert_statement(f"y = {expression}", tmp_path / "policy.pt")


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("embedding_bag", [(2, 2, 9999), (9999,), (1,)], []),
        ("grid_sampler", [(1,) * 30, (1, 9, 28)], [0, 0, False]),
        ("ctc_loss", [(1, 9999, 1), (9999, 0), (9999,), (9999,)], []),
        ("histogramdd", [(3, 20)], [100]),
        ("special_legendre_polynomial_p", [(9999,)], [10**9]),
    ],
)
def test_small_operands_cannot_request_a_huge_computation(name, shapes, options):
    tensors = [create_tensor(make_constant(np.ones(shape, int))) for shape in shapes]
    with pytest.raises(InputError), limit_work(10**5, 10**6):
        call_operator(name, [*tensors, *options], {})


@pytest.mark.parametrize("name", ["rfind", "rsplit", "strip"])
def test_a_string_search_is_charged_for_each_pair_of_characters(name):
    with pytest.raises(InputError, match="exceeds the limit"), limit_work(10**5):
        call_operator(name, ["a" * 40_000, "ab" + "a" * 20_000], {})


@pytest.mark.parametrize("pivots", [[1, 2, -3], [-1, 2, -3], [1, 2, 4], [0, 2, 3]])
def test_ldl_pivots_that_lapack_would_follow_out_of_bounds_are_rejected(pivots):
    with pytest.raises(ValueError, match="not those of an LDL"):
        LINALG_OPERATORS["linalg_ldl_solve"](*map(make_constant, (np.eye(3), pivots, np.eye(3))))


class Decoder(torch.nn.Module):
    def __init__(self, weight, decode):
        super().__init__()
        self.decode = decode
        self.register_buffer("weight", weight)

    def forward(self, x):
        return x @ self.decode(self.weight)


@pytest.mark.filterwarnings("ignore:.*quantized tensor creation")
@pytest.mark.parametrize(
    ("encode", "decode"),
    [
        (lambda w: torch.quantize_per_tensor(w, 0.1, 3, torch.qint8), torch.dequantize),
        (lambda w: torch.quantize_per_tensor(w, 0.1, 9, torch.quint8), lambda w: w.int_repr().float() / 9),
        (lambda w: torch.quantize_per_channel(w, w[0].abs() / 9, torch.arange(12), 1, torch.qint8), torch.dequantize),
        (lambda w: w.to(torch.float8_e4m3fn), torch.Tensor.float),
        (lambda w: w.to(torch.float8_e5m2), torch.Tensor.float),
        (lambda w: (w.abs() * 9).to(torch.uint16), torch.Tensor.float),
        (lambda w: torch.complex(w, w).conj(), torch.imag),
    ],
)
def test_encoded_weight_matches_torch(encode, decode, export, assert_agrees):
    path = export(Decoder(encode(torch.arange(1, 73).sin().view(6, 12)), decode), "trace")
    assert_agrees(path, TorchRuntime(path))


def test_alpha_dropout_in_training_mode_gives_its_mean(tmp_path):
    _, runtime = convert_statement("y = torch.alpha_dropout(m, 0.3, True)", tmp_path / "policy.pt")
    obs = torch.linspace(-2, 2, 24)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        mean = torch.alpha_dropout(obs.tile(200_000, 1), 0.3, True).mean(0)
    np.testing.assert_allclose(runtime.step(obs.numpy()), mean, atol=0.02)  # 6 standard errors


@pytest.mark.parametrize(
    "statement", [*(f"y = {line}" for line in EXPRESSIONS.strip().splitlines()), *MUTATIONS.strip().splitlines()]
)
def test_operation_matches_torch(statement, tmp_path):
    function, runtime = convert_statement(statement, tmp_path / "policy.pt")
    for obs in np.random.default_rng(1).uniform(-1, 1, (3, 24)).astype(np.float32):
        with torch.jit.optimized_execution(False):
            expected = function(torch.tensor(obs)[None])
        np.testing.assert_allclose(runtime.step(obs), expected, rtol=1e-5, atol=1e-5)
