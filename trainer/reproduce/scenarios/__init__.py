"""The offloading experiments of Xiong et al., "Multi-Scenario Unified Resource Scheduling"."""
