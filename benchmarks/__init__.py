"""Times the product beside plain baselines, in one run, and checks that their results agree."""
