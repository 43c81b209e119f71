import numpy as np

import vctool
from tests.support import analyse_file
from vctool.conversion.pipeline import convert_segment
from vctool.conversion.plan import create_conversion_plan
from vctool.conversion.tasks import SegmentTask
from vctool.features.analysis import analyse_audio
from vctool.features.segments import Segment
from vctool.synthesis.vocoder import synthesise_audio


def test_compensation_lowers_vocoder_error_on_held_out_speech(model_path):
    model = vctool.load_model(model_path)
    plan = create_conversion_plan(model, outputs_features=True)
    target = convert_segment(plan, SegmentTask(Segment(analyse_file()))).features
    uncompensated, compensated = (
        (analyse_audio(synthesise_audio(vocoder_input), target.analysis, target.profile).mcep - target.mcep)[
            target.speech, 1:
        ]
        for vocoder_input in (target, model.compensation.apply(target))
    )
    assert np.linalg.norm(compensated) < np.linalg.norm(uncompensated)
    assert np.linalg.norm(compensated.mean(axis=0)) < 0.7 * np.linalg.norm(uncompensated.mean(axis=0))
