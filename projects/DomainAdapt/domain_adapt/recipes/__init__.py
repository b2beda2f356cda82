"""What a run is: its config, its kinds of stage, its plan and its folder."""
