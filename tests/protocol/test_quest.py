"""The QUEST+ schedule and its parameter grid."""

import numpy as np
import pytest
from scipy import stats
from support.quest_observers import (
    logistic_probability,
    simulate_quest_session,
    start_schedule,
    tabulate_test_trials,
    write_continuum_set,
)
from support.shared_data import load_oracle

from psychexp.errors import UserError
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.stats.thresholds.quest import QuestGrid

LEVELS = np.linspace(0, 1, 21).round(2)
SIZE_FACTOR = {"name": "size", "sets": "size", "levels": [1, 2]}


def build_protocol(*factors, trials_per_track=40):
    settings = {
        "name": "q",
        "seed": 0,
        "categories": ("a", "b"),
        "text": {"instructions": ""},
        "schedule": {"kind": "quest", "trials_per_track": trials_per_track},
        "factors": factors,
        "trials": {"practice": 4},
    }
    return ProtocolSettings.build(settings, "protocol.toml")


@pytest.fixture(scope="module")
def continuum(tmp_path_factory):
    return write_continuum_set(tmp_path_factory.mktemp("quest") / "set", {"x": LEVELS})


def run_session(protocol, stimuli, p_second):
    return simulate_quest_session(protocol, stimuli, p_second, np.random.default_rng(0))


def make_observer(threshold, width):
    return lambda level, conditions: logistic_probability(level, threshold, width)


def test_selected_levels_match_questplus():
    expected = load_oracle("questplus")
    levels = np.array(expected["grid"]["levels"])
    axes = [np.array(expected["grid"][name]) for name in ("mean", "sd", "lapse_rate")]
    grid = QuestGrid(levels, *axes)
    posterior = grid.prior
    trials = zip(
        expected["chosen_levels"], expected["responses"], expected["expected_entropy"], strict=True
    )
    for expected_level, response, expected_entropy in trials:
        level_index = grid.select_level(posterior)
        assert levels[level_index] == expected_level
        entropy = stats.entropy(posterior) - grid.compute_information(posterior)[level_index]
        assert entropy == pytest.approx(expected_entropy, abs=1e-10)
        posterior = grid.update_posterior(posterior, level_index, response)
    means = [posterior @ values.ravel() for values in np.meshgrid(*axes, indexing="ij")]
    assert means == pytest.approx(list(expected["posterior_mean"].values()), abs=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_information_equals_expected_entropy_reduction(seed):
    grid = QuestGrid(LEVELS[::5], LEVELS[::2], np.array([0.1, 0.3]), np.array([0.02]))
    posterior = np.random.default_rng(seed).dirichlet(np.ones(22))
    for level, information in zip(LEVELS[::5], grid.compute_information(posterior), strict=True):
        p_second = 0.02 + 0.96 * stats.norm.cdf(level, LEVELS[::2, None], [0.1, 0.3]).ravel()
        joints = (p_second * posterior, (1 - p_second) * posterior)
        expected_entropy = sum(joint.sum() * stats.entropy(joint) for joint in joints)
        assert information == pytest.approx(stats.entropy(posterior) - expected_entropy)


def test_each_track_converges_to_threshold_of_its_cell(continuum):
    thresholds = {"1": 0.3, "2": 0.75}

    def p_second(level, conditions):
        return logistic_probability(level, thresholds[conditions["size"]], 0.2)

    table = tabulate_test_trials(
        run_session(build_protocol(SIZE_FACTOR), continuum, p_second), continuum
    )
    assert table.groupby("size").size().tolist() == [40, 40]
    assert set(table.selection) == {"quest"}
    late_means = table[40:].groupby("size")["level"].mean()
    assert late_means.to_dict() == pytest.approx(thresholds, abs=0.06)


def test_new_and_reused_schedules_select_same_stimulus_for_any_history(continuum):
    protocol = build_protocol(SIZE_FACTOR, trials_per_track=10)
    history = run_session(protocol, continuum, make_observer(0.4, 0.3))
    reused_schedule, _ = start_schedule(protocol, continuum)
    for index in np.random.default_rng(0).permutation(len(history)):
        new_schedule, _ = start_schedule(protocol, continuum)
        for schedule in (reused_schedule, new_schedule):
            assert schedule(history[:index]).stimulus == history[index].stimulus


def test_practice_and_timeouts_do_not_update_posterior(continuum):
    history = run_session(build_protocol(), continuum, lambda level, conditions: 1)
    schedule, _ = start_schedule(build_protocol(), continuum)
    first_test = history[4]
    assert history[5].stimulus != first_test.stimulus
    practice = [outcome._replace(response="a") for outcome in history[:4]]
    assert schedule(practice).stimulus == first_test.stimulus
    timeout = first_test._replace(response=None)
    assert schedule([*practice, timeout]).stimulus == first_test.stimulus


@pytest.fixture(scope="module")
def three_continua(tmp_path_factory):
    levels = {"x": LEVELS, "y": LEVELS[::4], "pair": [0, 1]}
    return write_continuum_set(tmp_path_factory.mktemp("quest") / "set", levels, copy_count=2)


def test_continua_and_images_alternate(three_continua):
    history = run_session(build_protocol(), three_continua, make_observer(0.5, 0.3))
    table = tabulate_test_trials(history, three_continua)
    assert table.continuum.value_counts().to_dict() == {"x": 20, "y": 20}
    counts = table.groupby(["continuum", "level", "identity"]).size().unstack(fill_value=0)
    assert (counts.x0 - counts.x1 + counts.y0 - counts.y1).abs().max() <= 1


def test_factor_on_continuum_gives_each_continuum_a_track(three_continua):
    factor = {"name": "which", "column": "continuum", "levels": ["x", "y"]}
    history = run_session(build_protocol(factor), three_continua, make_observer(0.5, 0.3))
    table = tabulate_test_trials(history, three_continua)
    assert (table.which == table.continuum).all()
    assert len(table) == 80
    with pytest.raises(UserError, match="pair has 0"):
        start_schedule(build_protocol(factor | {"levels": ["x", "pair"]}), three_continua)


@pytest.mark.parametrize("direction_source", ["categories", "labels"])
def test_levels_may_decrease_towards_second_category(tmp_path, direction_source):
    levels = {"x": range(0, 101, 5)}
    if direction_source == "categories":
        stimuli = write_continuum_set(tmp_path / "set", levels, categories=("b", "a"))
    else:
        labels = {0: "b", 100: "a"}
        stimuli = write_continuum_set(
            tmp_path / "set", levels, get_label=lambda level: labels.get(level, "")
        )
    history = run_session(
        build_protocol(), stimuli, lambda level, _: 1 - logistic_probability(level, 30, 20)
    )
    late_mean = tabulate_test_trials(history, stimuli).level[20:].mean()
    assert late_mean == pytest.approx(30, abs=10)  # half the width


def test_selection_is_invariant_to_scale_of_continuum(tmp_path):
    def p_second(level, conditions):
        fraction = level / 128 if level > 1 else level
        return logistic_probability(fraction, 0.7, 0.2)

    sequences = []
    for scale in (1, 128):
        stimuli = write_continuum_set(
            tmp_path / str(scale), {"x": LEVELS[1:], "y": scale * LEVELS[1:]}
        )
        history = run_session(build_protocol(), stimuli, p_second)
        sequences.append([outcome.stimulus for outcome in history])
    assert sequences[0] == sequences[1]
    assert len(set(sequences[0])) > 6


def test_set_without_continuum_is_refused(tmp_path):
    with pytest.raises(UserError, match="stimuli blend"):
        start_schedule(build_protocol(), write_continuum_set(tmp_path / "set", {"x": [0, 1]}))
