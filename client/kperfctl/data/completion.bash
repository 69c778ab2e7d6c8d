# shellcheck shell=bash
# Verbs, flags and formats are read from kperfctl's own help; sessions and events from the daemon.

# The values of one member, in what a verb prints as JSON.
_kperfctl_values() {
    local member=$1
    shift
    "$program" "${socket[@]}" "$@" --format json 2>/dev/null |
        grep -oE "\"$member\":\"[^\"\\\\]*\"" | cut -d '"' -f 4
}

# Offers the lines of standard input that complete the last item of a list. They can be other
# people's text, so they never pass through "compgen -W", which would expand them.
_kperfctl_offer() {
    local item=${word##*,} line
    local before=${word%"$item"}
    # bash replaces only what follows the last colon.
    local kept=${word%"${word##*:}"}
    while IFS= read -r line; do
        if [[ $line == "$item"* && $line =~ ^[[:alnum:]_.:/@=+-]+$ ]]; then
            line=$before$line
            COMPREPLY+=("${line#"$kept"}")
        fi
    done
}

_kperfctl_candidates() {
    local help
    help=$("$program" ${verb:+"$verb"} --help 2>/dev/null)
    case $previous in
    -e | --event | --encode) _kperfctl_values name events ;;
    -M | --metrics) _kperfctl_values MetricName metrics ;;
    -p | --pid | -t | --tid) (cd /proc && printf '%s\n' [0-9]*) ;;
    --per) printf '%s\n' system cpu core numa socket thread process cgroup ;;
    -s | --sort) printf '%s\n' function module file line address command process thread cpu cgroup time field= total ;;
    --call-graph) printf '%s\n' fp dwarf ;;
    --format) sed -n 's/^Formats[a-z ]*: //p' <<<"$help" | tr -s ', ' '\n' | sort -u ;;
    --unit) systemctl list-units --plain --no-legend --state=running 2>/dev/null | cut -d ' ' -f 1 ;;
    *)
        if [[ $word == -* ]]; then
            grep -E '^ {2,6}-' <<<"$help" | cut -c 1-30 | grep -oE -- '--[a-z-]+'
            [[ $verb ]] || printf '%s\n' --socket --help --version
        elif [[ ! $verb ]]; then
            sed -nE '/^  kperfctl/d; s/^  ([a-z]+) .*/\1/p' <<<"$help"
        elif [[ $help == *"$verb SESSION"* ]]; then
            _kperfctl_values '(id|name)' sessions
        fi
        ;;
    esac
}

_kperfctl() {
    local program=$1 line=${COMP_LINE:0:COMP_POINT} verb='' socket=() words i
    local word=${line##* }
    read -r -a words <<<"${line%"$word"}"
    local previous=${words[-1]}
    COMPREPLY=()
    for ((i = 1; i < ${#words[@]}; i++)); do
        if [[ ${words[i]} == -- ]]; then
            [[ $previous == -- ]] && mapfile -t COMPREPLY < <(compgen -c -- "$word")
            return
        elif [[ ${words[i]} == --socket ]]; then
            socket=(--socket "${words[++i]-}")
        elif [[ ! $verb && ${words[i]} != -* ]]; then
            verb=${words[i]}
        fi
    done
    [[ $previous == -o || $previous == --output || $previous == --socket ]] ||
        _kperfctl_offer < <(_kperfctl_candidates)
}

complete -o default -F _kperfctl kperfctl
