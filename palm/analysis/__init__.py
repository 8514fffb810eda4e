"""Questions about data and runs: audits, comparisons and reports."""
