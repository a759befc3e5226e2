"""Part of a session, launch by launch: the input of findings, steps and the timeline."""
