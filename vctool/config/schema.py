"""Every setting, with its default and its meaning. `None` (YAML `null`) means chosen from the data."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

# A new back-end is one module and one line here. Each is imported only when it is used.
BACKENDS = {
    "ensemble": "vctool.backends.ensemble.backend:Ensemble",
    "enhancer": "vctool.backends.electrolarynx.backend:Enhancer",
    "gmm": "vctool.backends.gmm:Gmm",
    "gplvm": "vctool.backends.gplvm:GplvmBackend",
    "knn": "vctool.backends.knn.backend:Knn",
    "neural": "vctool.backends.neural.backend:Neural",
    "nmf-gmm": "vctool.backends.electrolarynx.nmf_gmm:NmfGmm",
}
BackendName = Literal["auto", *BACKENDS]  # ty: ignore[invalid-type-form]
Tracker = Literal["swift", "dio", "harvest", "rapt"]


def create_metadata(description: str, minimum: float | None = None, maximum: float | None = None) -> Meta:
    """Return a setting's description and its inclusive bounds, as msgspec metadata."""
    return Meta(description=description, ge=minimum, le=maximum)


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """The base class of every group of settings."""


class AnalysisConfig(Section, frozen=True):
    """Feature extraction. A model stores these settings, and converts with them."""

    sample_rate: (
        Annotated[int, create_metadata("Hz. By default the corpus's rate, up to 48000.", 8000, 48000)] | None
    ) = None
    frame_period_ms: Annotated[float, create_metadata("Frame shift in ms. By default 5.", 2, 20)] | None = None
    order: (
        Annotated[int, create_metadata("Mel-cepstral order. By default 39 at 16 kHz, 59 at 48 kHz.", 8, 79)] | None
    ) = None
    alpha: (
        Annotated[float, create_metadata("Frequency warping. By default the mel scale at this rate.", 0, 0.7)] | None
    ) = None
    tracker: (
        Annotated[Tracker, create_metadata("F0 tracker. By default swift, which needs no narrow range.")] | None
    ) = None


class ProfileConfig(Section, frozen=True):
    """Overrides for the profile that is estimated from each speaker's recordings."""

    f0_floor_hz: Annotated[float, create_metadata("Lower bound of the F0 search.", 40, 800)] | None = None
    f0_ceiling_hz: Annotated[float, create_metadata("Upper bound of the F0 search.", 60, 1200)] | None = None
    silence_db: (
        Annotated[float, create_metadata("Frames this far below the speech level are silence.", -55, -3)] | None
    ) = None
    electrolarynx: Annotated[bool, create_metadata("Whether this is electrolarynx speech.")] | None = None

    def __post_init__(self) -> None:
        if self.f0_floor_hz and self.f0_ceiling_hz and self.f0_floor_hz >= self.f0_ceiling_hz:
            raise ValueError(f"f0_floor_hz={self.f0_floor_hz:g} must be under f0_ceiling_hz={self.f0_ceiling_hz:g}")


class AlignmentConfig(Section, frozen=True):
    """Selection of the training speech, and time alignment of parallel utterances."""

    rounds: Annotated[int, create_metadata("Iterations of converting the source and realigning.", 0, 20)] = 2
    check_pairs: Annotated[bool, create_metadata("Exclude pairs that do not seem to be the same sentence.")] = True
    voice: Annotated[
        Literal["auto", "lower", "higher", "all"],
        create_metadata(
            "The target, by pitch, if its recordings have several speakers. auto needs two thirds of the speech."
        ),
    ] = "auto"


class SpectrumConfig(Section, frozen=True):
    """The spectral features that the GMM and the GP-LVM convert."""

    representation: Annotated[Literal["mcep", "lsf"], create_metadata("Mel-cepstra, or line spectral frequencies.")] = (
        "mcep"
    )
    lsf_order: Annotated[int, create_metadata("Number of line spectral frequencies.", 4, 48)] = 16
    voiced_only: Annotated[bool, create_metadata("Train on and convert only voiced frames.")] = False


class GmmConfig(Section, frozen=True):
    """The joint-density Gaussian mixture."""

    mixtures: (
        Annotated[int, create_metadata("Number of components. By default chosen from the data size.", 1, 256)] | None
    ) = None
    iterations: Annotated[int, create_metadata("Iterations of expectation-maximisation.", 0, 1000)] = 3
    regularised: Annotated[
        bool, create_metadata("False gives plain maximum likelihood, which needs far more data.")
    ] = True
    trajectory: Annotated[
        bool, create_metadata("Generate smooth trajectories (MLPG). False converts frame by frame.")
    ] = True


class GplvmConfig(Section, frozen=True):
    """The two-factor Gaussian process latent variable model."""

    kernel: Annotated[
        Literal["bilinear", "linear-rbf", "dual-rbf"], create_metadata("The style and content kernels.")
    ] = "dual-rbf"
    style_dimensions: (
        Annotated[int, create_metadata("Size of the latent style. By default the speaker count.", 1, 32)] | None
    ) = None
    content_dimensions: Annotated[int, create_metadata("Size of the latent content.", 1, 32)] = 8
    inducing_points: (
        Annotated[int, create_metadata("null is exact inference, for up to a minute of speech.", 4, 2000)] | None
    ) = 96
    rounds: Annotated[int, create_metadata("Alternations of scale updates and gradient steps.", 0, 1000)] = 2
    steps: Annotated[int, create_metadata("L-BFGS steps in each round.", 1, 1000)] = 4
    inference: Annotated[Literal["average", "best-point"], create_metadata("How a frame's content is inferred.")] = (
        "average"
    )
    trajectory: Annotated[bool, create_metadata("Model deltas too, and generate smooth trajectories.")] = True


class ElectrolarynxConfig(Section, frozen=True):
    """The nmf-gmm back-end. Its GMMs follow the `gmm` section."""

    spectrum: Annotated[Literal["both", "nmf", "gmm"], create_metadata("The model that predicts the spectrum.")] = (
        "both"
    )
    pitch: Annotated[
        Literal["both", "gmm", "decline", "normalised"],
        create_metadata("F0 model: declination over each sentence, a GMM, both, or the rescaled source F0."),
    ] = "both"
    energy: Annotated[bool, create_metadata("Predict the energy and the pauses, which removes the buzz.")] = True
    dictionary: Annotated[
        Literal["exemplars", "learned"], create_metadata("Atoms are training frames, or factors.")
    ] = "exemplars"
    atoms: Annotated[int, create_metadata("Number of atoms in each dictionary.", 2, 6000)] = 1000
    context: Annotated[bool, create_metadata("Use neighbouring frames, normalised by sentence.")] = True


class ConversionConfig(Section, frozen=True):
    """Conversion. The values that a model was trained with are its defaults."""

    synthesis: Annotated[
        Literal["auto", "exemplars", "vocoder"],
        create_metadata("Exemplars are units of the target's waveform, which the model then stores."),
    ] = "auto"
    postfilter: Annotated[float, create_metadata("How much lost spectral variance to restore; 0 is none.", 0, 2)] = 1.0
    strength: Annotated[
        float, create_metadata("0 is the source's voice, 1 the target's; more exaggerates.", 0, 1.5)
    ] = 1.0
    likeness: (
        Annotated[
            float,
            create_metadata(
                "Electrolarynx: 0 only enhances, 1 is the learned voice. By default set by data size.", 0, 1
            ),
        ]
        | None
    ) = None
    keep_pitch: Annotated[bool, create_metadata("Keep the source's pitch.")] = False
    semitones: Annotated[float, create_metadata("Shift the output's pitch by this much.", -24, 24)] = 0.0
    song: (
        Annotated[bool, create_metadata("Keep the melody, and shift it by whole octaves only. By default detected.")]
        | None
    ) = None
    differential: Annotated[
        bool, create_metadata("Filter the waveform, with no vocoder. The pitch stays the source's.")
    ] = False
    restore: Annotated[
        bool, create_metadata("Compensate for noise, reverberation and channel response unlike those in training.")
    ] = True
    keep_music: Annotated[
        bool, create_metadata("Copy music unconverted. A quiet voice under it is then copied too.")
    ] = False
    match_tempo: Annotated[bool, create_metadata("Speak at the target's tempo, which changes the length.")] = False
    latency_ms: (
        Annotated[float, create_metadata("The most delay that a stream may have. By default the least.", 30, 1000)]
        | None
    ) = None


class SimulationConfig(Section, frozen=True):
    """The electrolarynx that `simulate` models."""

    f0_hz: Annotated[float, create_metadata("Its F0. Real devices run at 90 to 180 Hz.", 60, 300)] = 105.0
    slowdown: Annotated[float, create_metadata("Duration ratio. Real users take 1.2 to 2.2 times as long.", 1, 3)] = 1.5
    buzz_db: Annotated[
        float, create_metadata("Radiated noise relative to the speech. Real devices: -18 to -9.", -40, 0)
    ] = -14.0
    switched_off: Annotated[bool, create_metadata("Whether it is off in pauses.")] = False


class Config(Section, frozen=True):
    """All settings."""

    backend: Annotated[BackendName, create_metadata("The back-end that `train` fits.")] = "auto"
    seed: Annotated[int, create_metadata("The same seed and data give the same model.", 0, 2**31)] = 0
    analysis: AnalysisConfig = AnalysisConfig()
    profile: ProfileConfig = ProfileConfig()
    speakers: Annotated[
        dict[str, ProfileConfig], create_metadata("As `profile`, for one speaker: {anna: {silence_db: -30}}")
    ] = {}
    alignment: AlignmentConfig = AlignmentConfig()
    spectrum: SpectrumConfig = SpectrumConfig()
    gmm: GmmConfig = GmmConfig()
    gplvm: GplvmConfig = GplvmConfig()
    electrolarynx: ElectrolarynxConfig = ElectrolarynxConfig()
    conversion: ConversionConfig = ConversionConfig()
    simulation: SimulationConfig = SimulationConfig()
