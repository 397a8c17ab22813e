"""Add a custom classifier, simulate observers who use it, and test whether it is recovered."""

from sklearn.naive_bayes import GaussianNB

import psychexp

stimuli = psychexp.generate_stimuli("bayes-faces", count=80)
study = psychexp.init("bayes-study", stimuli.folder)
# With one representation, the comparison is faster.
(study / "analysis.toml").write_text('[comparison]\nrepresentations = ["pixels"]\n')
custom_models = {"bayes": GaussianNB()}

psychexp.simulate(study, custom_models["bayes"], subjects=20)
results = psychexp.analyze(study, ["comparison"], models=custom_models)
print(results.summary["verdict"]["sentence"])

recovery = psychexp.recover(
    study, subjects=20, studies=10, only="comparison", experience=0.5, models=custom_models
)
print(recovery.tables["recovery"][["truth", "contains_truth", "mean_size"]])
