"""The experiments of Aslanidis et al., "Cross-Domain DRL Agents for Efficient Job Placement"."""
