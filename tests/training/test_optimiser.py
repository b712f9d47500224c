import pytest
import torch
from torch import nn

from nexdenoise.training.losses import error_in_noise_units
from nexdenoise.training.optimiser import ConvMuon, warm_up_and_decay


def step_of(gradient, **options):
    """What one step at a rate of 1 takes off a weight of zero."""
    weight = nn.Parameter(torch.zeros_like(gradient))
    weight.grad = gradient
    ConvMuon([weight], lr=1.0, **options).step()
    return -weight.detach()


@pytest.mark.parametrize("scale", [1e-6, 1e3])
@pytest.mark.parametrize(("rows", "columns", "size"), [(8, 32, 1), (32, 8, 2)])
def test_a_kernel_moves_downhill_equally_in_all_directions_whatever_the_gradients_size(rows, columns, size, scale):
    left, _, right = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    gradient = scale * left * torch.logspace(0, -2, 8) @ right
    moved = left.T @ step_of(gradient[..., None, None, None]).flatten(1) @ right.T
    torch.testing.assert_close(moved, size * torch.eye(8), atol=0.35 * size, rtol=0)


def test_the_step_along_the_mean_of_the_taps_is_a_fifth():
    taps = torch.ones(1, 1, 3, 3, 3)
    even, uneven = step_of(taps), step_of(taps * torch.tensor([-1.0, 0, 1]))
    assert float(even.norm() / uneven.norm()) == pytest.approx(0.2, rel=0.01)


def test_a_bias_settles_to_steps_of_the_adam_ratio_whatever_the_gradients_size():
    bias = nn.Parameter(torch.zeros(2))
    bias.grad, optimizer = torch.tensor([1e-5, -1e3]), ConvMuon([bias], lr=0.5, adam_ratio=0.1)
    for _ in range(150):
        before = bias.detach().clone()
        optimizer.step()
    assert (bias - before).tolist() == pytest.approx([-0.05, 0.05], rel=0.01)


def test_only_kernels_with_a_gradient_decay():
    trained, frozen = nn.Conv3d(2, 2, 3), nn.Conv3d(2, 2, 3)
    weights = [*trained.parameters(), *frozen.parameters()]
    before = [weight.detach().clone() for weight in weights]
    (0 * trained(torch.ones(2, 3, 3, 3))).sum().backward()
    ConvMuon(weights, lr=0.5, weight_decay=0.2).step()
    torch.testing.assert_close(weights, [0.9 * before[0], *before[1:]])


def test_a_convolution_is_learnt_under_the_schedule():
    teacher, student, images = nn.Conv3d(2, 4, 3), nn.Conv3d(2, 4, 3), torch.randn(4, 2, 7, 7, 7)
    optimizer, wanted = ConvMuon(student.parameters(), lr=0.05), teacher(images).detach()
    schedule = warm_up_and_decay(optimizer, 200)
    for _ in range(200):
        optimizer.zero_grad()
        (student(images) - wanted).square().mean().backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(student.state_dict(), teacher.state_dict(), atol=0.01, rtol=0)


def test_the_rate_rises_holds_and_falls_to_zero_with_the_last_step():
    optimizer, rates = ConvMuon([nn.Parameter(torch.zeros(1))], lr=8.0), []
    schedule = warm_up_and_decay(optimizer, steps=10, warm_up=4, decay=0.4)
    for _ in range(12):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert rates == pytest.approx([2, 4, 6, 8, 8, 8, 8, 6, 4, 2, 0, 0])


def test_weights_of_one_shape_move_as_each_would_alone():
    together, alone = ([nn.Parameter(torch.ones(shape)) for shape in [(4, 2, 3, 3, 3), (4,)] * 2] for _ in range(2))
    optimizers = [ConvMuon(together), *(ConvMuon([weight]) for weight in alone)]
    for _ in range(3):
        for first, second in zip(together, alone, strict=True):
            first.grad = second.grad = torch.randn_like(first)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(together, alone)


@pytest.mark.parametrize(("gradient", "counted"), [(3.0, 3.0), (1e4, 5.0), (torch.inf, 0.0), (torch.nan, 0.0)])
def test_a_gradient_is_clipped_and_one_that_is_not_finite_is_ignored(gradient, counted):
    bias = nn.Parameter(torch.zeros(4))
    bias.grad, optimizer = torch.full((4,), gradient), ConvMuon([bias], momentum=0, gradient_norm=10)
    optimizer.step()
    assert optimizer.state[bias]["mean"].tolist() == pytest.approx([counted] * 4)
    assert bias.isfinite().all()


def test_with_a_teacher_the_loss_stays_the_true_error_and_pulls_towards_the_teacher():
    pred, (truth, taught) = torch.randn(2, 1, 4, 4, 4, requires_grad=True), torch.randn(2, 2, 1, 4, 4, 4)
    label = torch.cat([truth, torch.ones_like(truth)], 1)
    losses = [error_in_noise_units(pred, own) for own in (label, torch.cat([label, taught], 1))]
    alone, led = (torch.autograd.grad(loss, pred)[0] for loss in losses)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(led, alone * (pred - taught) / (pred - truth))
