import torch

from recbole_mindsim.model.trainer.checkpoint import Checkpoint


def test_an_optimizer_forgets_the_moments_of_a_weight_whose_shape_has_changed(tmp_path):
    old, new = ([torch.ones(size, requires_grad=True) for size in (2, last)] for last in (3, 4))
    saved = torch.optim.Adam(old)
    sum(weight.sum() for weight in old).backward()
    saved.step()
    Checkpoint(tmp_path / "file", {"optimizer": saved}).save()
    restored = torch.optim.Adam(new)
    Checkpoint(tmp_path / "file", {"optimizer": restored}).restore()
    assert torch.equal(restored.state[new[0]]["exp_avg"], saved.state[old[0]]["exp_avg"])
    assert new[1] not in restored.state
