# Reading and changing the gateway.

# jq 1.6 succeeds on empty input, as when no agent answers.
status() { local json; json=$(gwagent status --json) && jq -er "$1" <<<"$json"; }

# warns_of [REASON...] holds if the status has just these warnings.
warns_of() { [ "$(status '[.warnings[].reason] | join(" ")')" = "$*" ]; }

# edit FILTER applies the spec as jq changes it.
edit() { gwagent get --json | jq "$1" | gwagent apply -f - --timeout 150s; }

unit() { systemctl show gwagent --value -p "$1"; }

# as_nobody GROUP COMMAND...
as_nobody() { setpriv --reuid nobody --regid nogroup --groups "$@"; }

db_is_reachable() { prints "db sees $office" call outside "203.0.113.10:2023,bind=$office"; }

# is_at_rest holds if the agent makes no pass in a dozen of its polls.
is_at_rest() {
	local passes
	passes=$(status .activity.passes) && sleep 5 && [ "$(status .activity.passes)" = "$passes" ]
}

# adopted_everything holds if this run of the agent found the kernel as it wanted it.
adopted_everything() { status '.activity | .passes != "0" and .commits == "0" and .drift_repairs == "0"'; }

# reads_back asserts that the kernel's account of the table equals what the agent sent.
reads_back() {
	status '.activity.drift_repairs == "0"'
	eventually is_at_rest
	# A new agent has only the kernel's account to go by.
	systemctl restart gwagent
	gwagent wait --timeout 150s
	eventually is_at_rest
	adopted_everything
}
