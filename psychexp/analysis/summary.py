"""The types of `Results.summary`, a dictionary that is written as summary.json.

A key is present only if the analysis that writes it has run. An undefined number is NaN.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, NotRequired, TypedDict

Record = dict[Hashable, Any]  # one row of a result table, by column name

Question = Literal[
    "contrast", "threshold", "learning", "classification_image", "comparison", "description"
]


class SampleStatistics(TypedDict):
    """The mean and standard deviation of one measure over the included subjects."""

    mean: float
    sd: float


class SettingsSummary(TypedDict):
    """`AnalysisSettings` as JSON values, without those that are None."""

    seed: int
    parts: list[str]  # the analysis parts that were run
    skip_damaged: bool
    pair: NotRequired[list[str]]
    exclude: dict[str, Any]
    contrasts: dict[str, Any]
    learning: dict[str, Any]
    same_different: dict[str, Any]
    ratings: dict[str, Any]
    published: dict[str, Any]
    comparison: dict[str, Any]
    features: dict[str, Any]
    classification_images: NotRequired[dict[str, Any]]
    report: dict[str, Any]


class PairSummary(TypedDict):
    """The two categories, of three or more, on which the two-category analyses ran."""

    categories: tuple[str, ...]
    trial_count: int
    dropped_count: int  # the included trials whose label or response is another category
    sentence: str


class OnlineCounts(TypedDict):
    """The numbers of sessions in an analysis that has online ones."""

    sessions: int  # all that began online
    unfinished_sessions: int  # those among them that are in progress or abandoned
    lab_sessions: int  # the lab or imported sessions that are pooled with them


class TrainingSetSummary(TypedDict):
    """The separate stimulus set on which the decision rules were trained."""

    labelled: int  # the number of labelled images
    shared_identities: int  # the number that also occur in the study's own set


class VerdictSummary(TypedDict, total=False):
    """A model comparison. If `outcome` is "unavailable", most keys are absent."""

    best: list[str]
    outcome: str
    sentence: str
    representations: list[str]
    families: list[str]
    left_out: Sequence[str]  # the representations that could not be computed
    settled: list[str]
    closest: str | None
    closest_representation: str | None
    gap_closed: float
    gap_closed_low: float
    gap_closed_high: float
    predictable: float
    predictable_low: float
    predictable_high: float
    conditions: list[str]  # the conditions whose levels each have a bias parameter


class PredictorSummary(TypedDict):
    """The accuracy of the predictor that is fitted to the choices."""

    spearman: float
    ceiling: float
    share: float


class RatingsSummary(TypedDict):
    """How the analysis of ratings treats the conditions that vary for one stimulus."""

    factors: list[str]  # analysed level by level
    covariates: list[str]  # each combination of their values and a stimulus is one item
    pooled: list[str]


class PublishedSummary(TypedDict):
    """The replication of Graf et al. (2006)."""

    variance_explained: dict[str, float]  # by model


class StimulusCorrelations(TypedDict):
    """Spearman correlations over stimuli between ambiguity, RT and confidence."""

    ambiguity_rt: float
    ambiguity_confidence: float
    rt_confidence: float


class AnswerSummary(TypedDict):
    """The study's question, and the result that answers it."""

    question: Question
    sentence: str  # the headline
    details: list[str]  # the sentences that support it


class FindingSummary(TypedDict):
    """One test of the conditions, as text."""

    factor: str
    measure: str
    planned: bool
    claim: str  # the conclusion alone
    sentence: str  # the conclusion with its statistics


class ContrastsSummary(TypedDict):
    """The tests of the conditions."""

    levels: dict[str, list[str]]  # by plotted factor
    crossed: list[tuple[str, ...]]  # the plotted pairs of factors
    findings: list[FindingSummary]
    chance: str  # the sentence on the group's d′ or accuracy against chance, or ""
    answer: NotRequired[AnswerSummary]  # if any test is planned


class ContinuumSummary(TypedDict):
    """The continuum along which thresholds are compared between conditions."""

    start: float
    end: float
    in_levels: bool
    adaptive: bool


class LearningSummary(TypedDict):
    """How many subjects met the learning criterion."""

    criteria: list[str]
    stated: bool  # whether a protocol states a criterion
    inferred: bool  # whether the criterion is inferred from where imported logs end
    subjects: int
    reached: int
    carried: int  # the number of subjects whose final error rate fills later blocks
    change: tuple[str, str]  # the claim about the first and the last block, and its statistics
    transfer: NotRequired[str]  # the end of `sentence`, if a phase without feedback follows
    sentence: str


class DiffusionSummary(TypedDict):
    """The diffusion model's fits."""

    factors: list[str]  # the factors that define the fitted cells


class SustainSummary(TypedDict, total=False):
    """SUSTAIN's fit and generalisation. The top-level scores are of the first representation."""

    teacher: str
    pretrained: bool  # whether the networks that follow the subjects first learned other identities
    representations: dict[str, dict[str, float]]  # representation → score name → value
    p_response: float
    log_likelihood: float
    majority_accuracy: float
    held_out_accuracy: float


class SustainCurvesSummary(TypedDict):
    """SUSTAIN's parameters as fitted to the learning curves, and the error of that fit."""

    r: float
    beta: float
    d: float
    eta: float
    sse: float
    rmsd: float
    points: int
    at_bound: list[str]  # the names of the parameters that lie on a bound


class ClassificationImagesSummary(TypedDict):
    """How the classification images were estimated and tested."""

    noise: str  # "components", "stationary" (white or band-limited), or "images" for image files
    features: int  # the number of components or gratings in the GLM
    permutations: int
    random_subjects: bool  # whether the group's map and intervals treat the subjects as random
    sentence: str


class ContrastPowerSummary(TypedDict):
    """The simulated power of the contrasts."""

    studies: int
    effects: list[str]
    sentence: str


class ResultsSummary(TypedDict, total=False):
    """The summary of `analyze`, `recover` or `categorize`."""

    # Written by `analyze`.
    data: str  # the kind of session: people, pilot or simulated
    simulated: bool  # also written by `recover`
    categories: tuple[str, ...]  # the task's options; empty for ratings and choices among images
    task: dict[str, Any]  # the fields of `Task`
    phase_names: list[str]  # of the phases whose trials were analysed; empty without phases
    online: OnlineCounts
    pair: PairSummary
    chance: float  # the accuracy of random responses
    rating: SampleStatistics
    n_subjects: int
    n_trials: int
    n_chosen: int  # the included trials whose stimulus an adaptive schedule selected
    pooled: bool
    d_prime: SampleStatistics
    criterion: SampleStatistics
    log_beta: SampleStatistics
    accuracy: SampleStatistics
    rt: SampleStatistics
    rt_median: SampleStatistics
    answer: AnswerSummary
    thresholds: list[str]  # sentences on the psychometric functions
    learning: LearningSummary
    sustain_curves: SustainCurvesSummary
    continuum: ContinuumSummary
    contrasts: ContrastsSummary
    predictor: PredictorSummary
    ratings: RatingsSummary
    conclusions: list[str]  # sentences on ratings, and on confidence along a continuum
    classification_images: ClassificationImagesSummary
    verdict: VerdictSummary
    face_spearman: StimulusCorrelations
    m_ratio_median: float
    m_ratio_factors: list[str]
    confidence_quartiles: str  # whose quartiles bin a fine scale: "subject", "group" or ""
    continuum_level: str  # the unit of a level: "blend", "distance" or "as given"
    held_out_spearman: dict[str, float]  # by model
    published: PublishedSummary
    sustain: SustainSummary
    diffusion: DiffusionSummary
    features: dict[str, VerdictSummary]  # by feature set
    settings: SettingsSummary
    versions: dict[str, str]
    training_set: TrainingSetSummary

    # Written by `recover` and `categorize`.
    seed: int
    sentence: str

    # Written by `recover`.
    experience: float
    representation: str  # the representation that the simulated observers use
    representations: Sequence[str]  # the representations that are compared
    candidates: dict[str, Sequence[str]]  # by method
    recovery: list[Record]
    studies: int
    published_studies: int
    contrast_power: ContrastPowerSummary
    template_recovery: str  # sentences on the trials that a classification image needs

    # Written by `categorize`.
    conditions: list[Record]
    further_conditions: list[Record]
    predictions: list[Record]
    images: int
    images_without_corners: int
    folds: int

    # Only in summary.json.
    problems: list[str]
    omitted: dict[str, str]
    files: list[str]
