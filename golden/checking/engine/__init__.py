"""From wrong outputs to their causes: what hypotheses are given, what they propose, and how a proposal is judged."""
