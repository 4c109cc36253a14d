# Running a check, and asserting within one.

# check CLAIM <<SCRIPT passes if no command of the script fails.
# The first failure ends the stage, because each check builds on the last.
check() {
	local script
	script=$(cat)
	# A subshell that is tested with `if` or `||` would ignore set -e.
	(set -ex; eval "$script") </dev/null >>check.log 2>&1 &
	if wait $!; then
		echo "ok    $1"
		: >check.log
		return
	fi
	echo "FAIL  $1"
	tail -n 40 check.log
	gwagent status || true
	journalctl --no-pager -n 40 -u gwagent
	exit 1
}

# note adds a line to the output.
note() { echo "      $*" >&3; }

eventually() {
	local deadline=$((SECONDS + 150))
	until "$@"; do
		[ $SECONDS -lt $deadline ] || return 1
		sleep 0.5
	done
}

# set -e ignores a command that starts with "!".
fails() { ! "$@"; }

# prints TEXT COMMAND... holds if the command's output contains the text.
prints() { [[ $("${@:2}" 2>&1) == *"$1"* ]]; }

# grows FILE PATTERN waits for five more lines that match.
grows() { eventually has_lines "$1" "$2" $(($(count "$1" "$2") + 5)); }
has_lines() { [ "$(count "$1" "$2")" -ge "$3" ]; }
count() { grep -c "$2" "$1" || true; }
