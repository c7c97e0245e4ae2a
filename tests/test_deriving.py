"""Deriving and budgets, against brute force and against the networks that they describe."""

import dataclasses
import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest

from kws_jax.config_file import read_config
from kws_jax.errors import UserError
from kws_jax.experiments.searching import layer_costs
from kws_jax.models.architecture import Layout, search_space
from kws_jax.models.candidates import CANDIDATES, PAPER_CANDIDATES, Learned
from kws_jax.search import derive as deriving
from kws_jax.search.budget import Budget, overspend
from kws_jax.search.derive import derive, mixing_weights, random_architecture
from kws_jax.tasks.keywords import KeywordTask

SMALL = search_space(Layout(nodes=3, channels=4), ["conv_3x3", "time_conv_3", "skip", "zero"])


def cost_of(fixed, space, budget):
    by_name = {edge.name: edge.candidates for edge in space.edges}
    own = (budget.by_edge[e.name][by_name[e.name].index(*e.candidates)] for e in fixed.edges)
    return budget.fixed + sum(own)


def every_network(space):
    def ways(edges):
        for kept in itertools.combinations(edges, min(2, len(edges))):
            for names in itertools.product(space.edges[0].candidates[:-1], repeat=len(kept)):
                yield [(edge.name, [name]) for edge, name in zip(kept, names, strict=True)]

    for nodes in itertools.product(*map(ways, space.nodes)):
        yield space.narrowed(dict(itertools.chain(*nodes)))


def random_budget(rng, most):
    costs = {edge.name: np.append(rng.integers(1, 100, 3), 0) for edge in SMALL.edges}
    return Budget("search.max_params", most, 50, costs)


def test_derive_keeps_each_nodes_strongest_edges():
    space = search_space(Layout(nodes=3, channels=4), [*PAPER_CANDIDATES, "zero"])
    alpha = {edge.name: np.zeros(8) for edge in space.edges}
    assert deriving.mean_entropy(alpha) == pytest.approx(np.log(8))
    alpha["cell_0_edge_0_3"] += 9  # A shift is no preference.
    assert deriving.moved_share(space, alpha) == 0
    alpha["cell_0_edge_1_3"][5], alpha["cell_0_edge_2_3"][1] = 1e-7, 2
    alpha["cell_0_edge_0_1"][7] = 5
    fixed = derive(space, alpha, edges_per_node=2)
    chosen = [(e.source, e.target, PAPER_CANDIDATES.index(*e.candidates)) for e in fixed.edges]
    assert chosen == [(0, 1, 0), (0, 2, 0), (1, 2, 0), (1, 3, 5), (2, 3, 1)]
    assert deriving.parameter_free_share(fixed) == 1 / 5
    assert derive(space, alpha, edges_per_node=1).edges[-1] == fixed.edges[-1]


def test_derive_finds_the_strongest_network_that_fits(rng):
    networks, refused = list(every_network(SMALL)), 0
    for most in range(140, 440, 20):
        alpha = {edge.name: rng.normal(size=4) for edge in SMALL.edges}
        budgets, weights = [random_budget(rng, most) for _ in "ab"], mixing_weights(SMALL, alpha)
        costs = np.array([[cost_of(n, SMALL, budget) for budget in budgets] for n in networks])
        assert budgets[0].cheapest(SMALL, 2) == costs[:, 0].min()
        strengths = [sum(weights[e.name][e.candidates[0]] for e in n.edges) for n in networks]
        if (fits := (costs <= most).all(1)).any():
            assert derive(SMALL, alpha, 2, budgets) == networks[np.argmax(fits * strengths)]
        else:
            refused += 1
            with pytest.raises(UserError, match="No network"):
                derive(SMALL, alpha, 2, budgets)
    assert 0 < refused < 10


def test_expected_cost_is_the_mean_over_networks(rng):
    budget = random_budget(rng, 1000)
    mean = np.mean([cost_of(n, SMALL, budget) for n in every_network(SMALL)]) - budget.fixed
    for scores in np.zeros(4), np.array([0, 0, 0, 9.0]):
        alpha = {edge.name: scores for edge in SMALL.edges}
        assert budget.expected(SMALL, alpha, 2) == pytest.approx(mean)


def test_alpha_is_pushed_from_dear_candidates_only_while_its_favourites_do_not_fit(rng):
    for _ in range(5):
        alpha = {edge.name: rng.normal(size=4) for edge in SMALL.edges}
        budget = random_budget(rng, 0)
        needed = cost_of(derive(SMALL, alpha, 2), SMALL, budget)
        enough, short = (
            jax.grad(overspend, 2)([dataclasses.replace(budget, most=most)], SMALL, alpha, 2)
            for most in (needed, needed - 1)
        )
        for name, costs in budget.by_edge.items():
            assert not enough[name].any()
            assert short[name][costs.argmax()] > 0 > short[name][costs[:3].argmin()]


@pytest.mark.parametrize(
    ("share", "skips"), [(0, []), (0.2, [1]), (0.59, [1, 0]), (0.6, [1, 0, 2])]
)
def test_a_cap_on_parameter_free_edges_keeps_the_surest_of_them(share, skips):
    alpha = {edge.name: np.array([0, 1.0, 0, 0]) for edge in SMALL.edges}
    for index, score in enumerate([3, 4, 2]):
        alpha[SMALL.edges[index].name][2] = score
    fixed = derive(SMALL, alpha, 2, [Budget.of_parameter_free(share, SMALL, 2)])
    expected = ["skip" if index in skips else "time_conv_3" for index in range(5)]
    assert [edge.candidates[0] for edge in fixed.edges] == expected


def test_random_architectures_fit_differ_and_repeat(rng):
    budget = random_budget(rng, 280)
    drawn = [random_architecture(SMALL, 2, [budget], seed) for seed in range(10)]
    assert all(cost_of(network, SMALL, budget) <= 280 for network in drawn)
    assert len(set(drawn)) > 5 and drawn[3] == random_architecture(SMALL, 2, [budget], 3)


def test_a_budget_prices_a_derived_network_exactly_with_a_users_own_candidate(monkeypatch):
    def inverted_bottleneck(maps, normalise):
        channels = maps.shape[-1]
        wide = nn.relu(normalise(nn.Dense(2 * channels)(maps)))
        return nn.Conv(channels, (3, 1))(wide)

    monkeypatch.setitem(CANDIDATES, "inverted_bottleneck", Learned(inverted_bottleneck))
    candidates = "inverted_bottleneck,broadcast_residual,separable_conv_3x3,skip,zero"
    settings = {"model.candidates": candidates, "model.nodes": "2", "model.channels": "4"}
    settings |= {"model.cell_pools": "((1,2),(2,2))", "model.stem_strides": "((2,2),)"}
    task = KeywordTask.from_config(read_config("darts_kws", settings), ["a", "b"], 0.5)
    space = task.search_space
    fixed = random_architecture(space, 2, [], seed=1)
    of_fixed = layer_costs(task.with_architecture(fixed))
    budgets = {n: Budget.from_layers(n, 1, space, own) for n, own in layer_costs(task).items()}
    for name, budget in budgets.items():
        assert cost_of(fixed, space, budget) == sum(of_fixed[name].values())
    # Half a second has 26 x 10 places here, and multiplies are for a whole one.
    by_hand = [26 * 10 * 4 * (9 + 4), 26 * (10 * 4 * 3 + 4 * 5 + 4 * 4), 0, 0, 26 * 10 * 4 * 8 * 4]
    assert list(budgets["multiplies"].by_edge["cell_0_edge_0_1"]) == [2 * n for n in by_hand]
