"""Running a session: enrolment, the controller, its presenter and the rigs."""
