"""The simulated power of contrasts."""

import numpy as np
import pytest
from scipy.stats import nct, t
from support.fake_lab import replace_settings

import psychexp
from psychexp.errors import UserError


@pytest.mark.slow
def test_power_matches_t_test_and_is_5_percent_without_effect(faces, tmp_path):
    study = psychexp.init(tmp_path / "s", faces.folder, "inversion", seed=1)
    # The SD between observers far exceeds the trial noise, so it alone sets the effect size.
    effect = {"rt_ms": 4000, "rt_ms_sd": 1000}
    effect_by_level = {"inverted": effect | {"rt_ms": 5000}, "upright": effect}
    replace_settings(study, simulated={"orientation": effect_by_level})
    results = psychexp.recover(study, 12, 50, "contrasts", jobs=1)
    table = results.tables["contrast_power"].set_index("measure")
    expected = nct.sf(t.ppf(0.975, 11), 11, np.sqrt(12 / 2))
    assert table.low["rt"] < expected < table.high["rt"]
    assert table.stated["rt"] == 1
    assert table.difference["rt"] == pytest.approx(1, abs=0.15)
    assert table.power.drop("rt").mean() == pytest.approx(0.05, abs=0.04)
    assert set(table.level) == {"inverted"}
    assert list(results.tables) == ["contrast_power"]
    assert "RT in ms by +5000" in (study / "recovery/report.html").read_text(encoding="utf-8")


def test_protocol_without_factors_is_refused(study):
    with pytest.raises(UserError, match=r"no \[\[factors\]\]"):
        psychexp.recover(study, only="contrasts")
