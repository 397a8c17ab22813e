"""Assert that a new schedule selects the stimuli of trials 11 to 24 of a stored session.

python replay_probe.py STUDY SESSION_FILE
"""

import sys
from pathlib import Path

from psychexp.experiment.controller import start_schedule
from psychexp.protocol.trial import TrialOutcome
from psychexp.sessions.reader import read_session
from psychexp.workflows.study import Study


def main():
    study_directory, session_path = sys.argv[1:]
    session = read_session(Path(session_path))
    history = [TrialOutcome(*map(record.get, TrialOutcome._fields)) for record in session.trials]
    schedule = start_schedule(session.header, Study(study_directory).stimuli)
    assert len(history) == 24
    for index in range(10, 24):
        assert schedule(history[:index]).stimulus == history[index].stimulus


if __name__ == "__main__":
    main()
