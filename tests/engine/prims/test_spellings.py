"""The other ranks and spellings of operators whose main forms have tests of their own."""

import pytest

from tests.engine.groups import Script, floats, ints

POINTWISE = """
    x.absolute(), x.negative(), x.arctanh(), x.deg2rad(), x.rad2deg(), x.fix(), x.sgn(),
    x.greater(0), x.greater_equal(0), x.less(0), x.less_equal(0), x.not_equal(0), x.multiply(x),
    x.subtract(1), x.true_divide(3), torch.special_expit(x), x.type_as(i), x.detach(), ~i,
    i.bitwise_and(3), i.bitwise_or(3), i.bitwise_xor(3), torch.dropout(x, 0.5, False),
    torch._softmax(x, 1, False), torch._log_softmax(x, 1, False), x.new_full([2], 1.5)
"""
SEQUENCES = """
    torch.adaptive_avg_pool1d(x, [3]), torch.replication_pad1d(x, [2, 1]),
    torch.upsample_linear1d(x, [11], False), torch.upsample_nearest1d(x, [11]),
    torch._upsample_nearest_exact1d(x, [11]), torch.reflection_pad2d(x, [1, 2, 2, 1]),
    torch.max_pool1d_with_indices(x, [2])[0], torch.linalg_norm(x, None, [1, 2])
"""
VOLUMES = """
    torch.adaptive_avg_pool3d(v, [2, 3, 2]), torch.avg_pool3d(v, [2, 2, 2]),
    torch.max_pool3d(v, [2, 3, 2], [2, 2, 2], [1, 1, 1]), torch.upsample_nearest3d(v, [3, 9, 7]),
    torch.upsample_trilinear3d(v, [3, 9, 7], True), torch.reflection_pad3d(v, [1, 1, 2, 0, 0, 1]),
    torch.replication_pad3d(v, [1, 1, 2, 0, 0, 1])
"""
MATRICES = """
    m.mm(m.t()), m.mv(m[0]), m[0].dot(m[1]), torch.addmv(m[:, 0], m, m[1]),
    m.slice_scatter(m[:, :3:2], 1, 1, 4, 2), m.select_scatter(m[0], 0, -1),
    m.index_copy(0, torch.tensor([2, 0]), m[:2] * 2), m.scatter(1, i[:2, :1], 0.5)
"""


@pytest.mark.parametrize("expressions", [POINTWISE, SEQUENCES, VOLUMES, MATRICES], ids=range(4))
def test_agrees_with_the_kernels(expressions):
    body = f"v, m = x.unsqueeze(0).unsqueeze(0), x[0]\nreturn ({expressions.strip()})"
    Script(body, x=floats(5, 7, 9), i=ints(6, 3)).check([(6, 11, 13), (7, 3)])
