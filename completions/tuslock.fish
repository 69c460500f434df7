# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_tuslock_global_optspecs
    string join \n json q/quiet v/verbose show-secrets color= concurrency= timeout= config= metrics-file= audit-log= server-user= same-host other-hosts allow-empty endpoint= region= profile= s3-conditions= metadata-prefix= lock-dir= s/store= h/help V/version
end

function __fish_tuslock_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_tuslock_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_tuslock_using_subcommand
    set -l cmd (__fish_tuslock_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c tuslock -n "__fish_tuslock_needs_command" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_needs_command" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_needs_command" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_needs_command" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_needs_command" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_needs_command" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_needs_command" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_needs_command" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_needs_command" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_needs_command" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_needs_command" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_needs_command" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_needs_command" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_needs_command" -s V -l version -d 'Print version'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "ls" -d 'List every lock and stop signal, with its state, owner and age'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "list" -d 'List every lock and stop signal, with its state, owner and age'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "uploads" -d 'List and search uploads, locked or not, with their progress and size'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "show" -d 'Explain why an upload is stuck, and what to run next'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "release" -d 'Ask the holder of an upload to release the lock, and wait until the lock is released'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "sweep" -d 'Remove stale locks, stop signals and leftovers'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "prune" -d 'Delete abandoned, unfinished uploads'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "hold" -d 'Keep the servers away from uploads while a command runs, or for a set time'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "unhold" -d 'End a durable hold'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "watch" -d 'Follow the locked uploads as they change'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "serve" -d 'Serve metrics over HTTP; with --sweep-every, also remove stale entries'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "simulate" -d 'Test whether your servers exclude each other, or test tuslock\'s own locking'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "doctor" -d 'Check whether a store is suitable for locking'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "stores" -d 'List the stores of the servers on this host, and those in the config file'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "demo" -d 'See how the main commands work, on a temporary store'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "completions" -d 'Print a completion script for a shell'
complete -c tuslock -n "__fish_tuslock_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l state -d 'List only these states' -r -f -a "held\t'Locked: a server could not take this lock now'
free\t'A lock that nobody holds, written recently'
pending\t'A recent stop signal, mutex or leftover'
stale\t'Old and unused; sweep removes only this state'
unknown\t'Could not be read, or cannot be judged from here'
foreign\t'Something that servers do not write'"
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l kind -d 'List only these kinds' -r -f -a "lock\t'A lock on an upload'
stop\t'A request to the holder to release its lock'
mutex\t'A short-lived guard that a server takes while it changes a lock'
leftover\t'A staging, evicting or temporary entry'
foreign\t'Something that servers do not write'"
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l older-than -d 'List only entries that are at least this old' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l stalled-for -d 'List only unfinished uploads that have been locked and idle this long' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l sort -d 'The order of the rows [default: by state in a table, unsorted with --json]' -r -f -a "state\t'Held locks first; within each state, the oldest first'
age\t'Oldest first'
id\t'By upload id'
expires\t'Soonest to expire first'
kind\t'Locks first'
owner\t'By holder'"
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l lock-age -d 'A lock that nobody holds becomes stale when its last write is this old [default: 120s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l stop-age -d 'A stop signal is stale at this age [default: 30s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l uploads -d 'Also show the progress and file name of each lock\'s upload'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l holds -d 'List only operators\' holds'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l ids -d 'Print only the uploads\' ids, one per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l summary -d 'Print only the summary'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -s a -l all -d 'Also list foreign entries, which neither a server nor tuslock wrote'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand ls" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l state -d 'List only these states' -r -f -a "held\t'Locked: a server could not take this lock now'
free\t'A lock that nobody holds, written recently'
pending\t'A recent stop signal, mutex or leftover'
stale\t'Old and unused; sweep removes only this state'
unknown\t'Could not be read, or cannot be judged from here'
foreign\t'Something that servers do not write'"
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l kind -d 'List only these kinds' -r -f -a "lock\t'A lock on an upload'
stop\t'A request to the holder to release its lock'
mutex\t'A short-lived guard that a server takes while it changes a lock'
leftover\t'A staging, evicting or temporary entry'
foreign\t'Something that servers do not write'"
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l older-than -d 'List only entries that are at least this old' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l stalled-for -d 'List only unfinished uploads that have been locked and idle this long' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l sort -d 'The order of the rows [default: by state in a table, unsorted with --json]' -r -f -a "state\t'Held locks first; within each state, the oldest first'
age\t'Oldest first'
id\t'By upload id'
expires\t'Soonest to expire first'
kind\t'Locks first'
owner\t'By holder'"
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l lock-age -d 'A lock that nobody holds becomes stale when its last write is this old [default: 120s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l stop-age -d 'A stop signal is stale at this age [default: 30s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l uploads -d 'Also show the progress and file name of each lock\'s upload'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l holds -d 'List only operators\' holds'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l ids -d 'Print only the uploads\' ids, one per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l summary -d 'Print only the summary'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -s a -l all -d 'Also list foreign entries, which neither a server nor tuslock wrote'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand list" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l state -d 'List only these states' -r -f -a "stalled\t'Locked, and no bytes have arrived for 10s'
unknown\t'Could not be read, or its lock cannot be judged from here'
held\t'Locked, and progress cannot be seen or is not expected'
uploading\t'Locked, and bytes are arriving'
offset-mismatch\t'Its data is longer than the saved offset, and the server will not fix that'
damaged\t'Its info file is unusable'
no-data\t'Its info is there, but its bytes were moved or lost'
unassembled\t'The server never finished joining its parts'
paused\t'Not complete, and no request is using it'
unfinished\t'Not complete, and whether a request is using it cannot be seen'
complete\t'Every byte has arrived'"
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l idle-for -d 'List only uploads that have not been written to for this long' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l sort -d 'Sort the whole list; this keeps all rows in memory [default: a table is sorted by state, 1000 rows at a time]' -r -f -a "state\t'Stalled uploads first; within each state, the longest idle first'
idle\t'Longest idle first'
size\t'Largest first'
name\t'By file name'
id\t'By upload id'"
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l exact -d 'Match only a whole id or value, so that tenant-7 does not match tenant-70'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l expired -d 'List only uploads that are past the expiry time set by their server'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l summary -d 'Print only the count and the size for each state'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l ids -d 'Print only the ids, one per line, for release or prune; TEXT then matches whole words'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand uploads" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l observe -d 'Watch this long to see if the lock is renewed and the data grows; 12s is enough to see one renewal' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l lock-age -d 'A lock that nobody holds becomes stale when its last write is this old [default: 120s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l stop-age -d 'A stop signal is stale at this age [default: 30s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand show" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l stalled-for -d 'Instead of giving ids, release every unfinished upload that has been locked and idle this long (disk only)' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l wait -d 'How long to wait for the holder to release the lock [default: 60s, or 5s before a disconnect]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l holder -d 'Act only if H holds the lock; write H as ls shows the holder' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l server -d 'The URL at which one running server creates uploads; repeat it for each replica' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l header -d 'A header for every request to those servers: \'Name: value\', or @FILE with one on each line' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l reason -d 'The reason to record in the audit log' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l no-wait -d 'Write the stop signal and exit without waiting; the signal stays in place'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l disconnect -d 'End the client\'s connection to the holder when that connection has been silent for 10s (disk only)'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l force -d 'Remove the lock if the holder still has it after the wait, unless tuslock sees that the holder is writing'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -s y -l yes -d 'Do not ask before --force or --disconnect, or before interrupting an upload that is receiving bytes or is complete'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -s n -l dry-run -d 'Show what would be done, and change nothing'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand release" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l lock-age -d 'A lock that nobody holds becomes stale when its last write is this old [default: 120s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l stop-age -d 'A stop signal is stale at this age [default: 30s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l max-delete -d 'Remove at most N items in total; if there are more, stop with exit code 4' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l rate -d 'Remove at most N items per second' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l deadline -d 'Stop after this long, even if a store hangs' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l reason -d 'The reason to record in the audit log' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -s n -l dry-run -d 'Show what would be removed, and remove nothing'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -s y -l yes -d 'Do not ask for confirmation'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l best-effort -d 'Also remove stale locks when the check and the removal cannot be one step. If a server takes the lock between them, its new lock is removed'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand sweep" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l idle-for -d 'Delete only uploads that have not been written to for this long; at least 1h' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l max-delete -d 'Remove at most N items in total; if there are more, stop with exit code 4' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l rate -d 'Remove at most N items per second' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l deadline -d 'Stop after this long, even if a store hangs' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l reason -d 'The reason to record in the audit log' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l mechanism -d 'On disk, take only this kind of lock [default: both]' -r -f -a "lease\t'Lease folders, used since 2.0.0'
fcntl\t'Kernel locks, used by every 1.0.0-x'"
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l all -d 'Check every upload in the store, instead of the given ids'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l ignore-expiry -d 'Also delete uploads that have not reached the expiry time set by their server'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -s n -l dry-run -d 'Show what would be deleted, and delete nothing'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -s y -l yes -d 'Do not ask for confirmation'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l trust-sizes -d 'Confirm that nothing makes finished files smaller; tusd and tusdotnet need this with --yes'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l uncached -d 'For Node on S3: confirm that no server has these uploads in its cache, so that their multipart uploads can be aborted'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand prune" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l mode -d 'What other operators may do during the hold; servers are always refused [default: write]' -r -f -a "read\t'Share with readers and with one hold in option mode'
option\t'Share with readers, and reserve the next write'
write\t'Share with nobody'"
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l wait -d 'How long to wait for all the locks' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l reason -d 'The reason, shown to anyone who finds the hold' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l ttl -d 'How long a durable hold lasts, from now' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l resume -d 'Use this durable hold: extend it, change its mode, or run a command during the hold' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l lease -d 'How long the locks would stay if tuslock crashed; Azure allows 15s to 60s' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l mechanism -d 'On disk, take only this kind of lock [default: both]' -r -f -a "lease\t'Lease folders, used since 2.0.0'
fcntl\t'Kernel locks, used by every 1.0.0-x'"
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l preempt -d 'If a server holds a lock, ask the server to release it'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -s y -l yes -d 'Let --preempt interrupt an upload that is receiving bytes, is complete or is being downloaded'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l best-effort -d 'Hold the uploads even on a store without conditional writes. If a server takes a lock at the same moment, the hold could overwrite that lock'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l detach -d 'Make a durable hold, which stays after tuslock exits, and print the hold\'s id'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand hold" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l reason -d 'The reason to record in the audit log' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand unhold" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l interval -d 'The time between polls; a lock that is held for less time can be missed' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand watch" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l listen -d 'The address to listen on; :PORT listens on every network interface' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l interval -d 'The time between scans' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l uploads-every -d 'The time between two counts of the uploads; each count reads every upload' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l sweep-every -d 'Also sweep at this interval [default: never]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l max-delete -d 'Remove at most N stale entries in each sweep of a store' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l lock-age -d 'A lock that nobody holds becomes stale when its last write is this old [default: 120s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l stop-age -d 'A stop signal is stale at this age [default: 30s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand serve" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l scenario -d 'The scenario to simulate [default: resume; with --server, resume and stampede]' -r -f -a "resume\t'A PATCH stalls, and a HEAD on another replica asks the holder to release the lock'
stampede\t'Many replicas compete for a few uploads'
crash\t'Holders die, and other replicas take over when the leases expire'
pause\t'A holder freezes for longer than its lease'
skew\t'The replicas\' clocks disagree'
sweep\t'Sweeps run while replicas compete, stall and crash; pauses and clock differences stay within safe limits'
holds\t'Operators take, upgrade and resume holds while servers run; the run includes clock differences, pauses and crashes'"
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l server -d 'The URL at which one running server creates uploads; repeat it for each replica' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l header -d 'A header for every request to those servers: \'Name: value\', or @FILE with one on each line' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l replicas -d 'How many replicas compete [default: 3 for resume, 8 for stampede, 7 for holds, else 4]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l uploads -d 'How many uploads the replicas compete for [default: 1 for resume, else 2]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l duration -d 'How long the run lasts [default: 8s; in memory, 10m of virtual time]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l seed -d 'Seed for random choices; in memory, the same seed repeats a run [default: random]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l scale -d 'Run the protocol N times as fast as servers do [default: 10; in memory, 1]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l lease -d 'How long a lease lasts' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l poll -d 'How often a holder checks for a stop signal' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l retry -d 'The pause between attempts to get a lock' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l wait -d 'How long a replica keeps trying to get a lock [default: 60s; with --server, a client keeps trying to resume for 90s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l drain -d 'How long a holder may continue after a stop signal [default: --wait minus 5s, but at least half of --wait]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l jitter -d 'The random pause between writing a lease and reading it back, on S3 without conditional writes; --scale does not change this pause' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l skew -d 'The clock difference between replicas (skew scenario), or the largest difference from the store\'s clock (holds scenario)' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l latency -d 'Round-trip time of a request: a range, or T for 0.5 to 1.5 times T [default: 20ms]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l faults -d 'The percentage of requests that fail, lose their reply or are sent twice' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l mechanism -d 'On disk, the kind of lock [default: lease; with --server, both]' -r -f -a "lease\t'Lease folders, used since 2.0.0'
fcntl\t'Kernel locks, used by every 1.0.0-x'"
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -s y -l yes -d 'Do not ask before creating scratch uploads on the servers'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l history -d 'With --json, print every record of the history too'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l find-jitter -d 'Find the --jitter value that a store without conditional writes needs at the given --latency'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand simulate" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l probe -d 'Also write temporary entries, to test permissions, conditional writes and latency, and to check that a lock has only one holder at a time'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand doctor" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand stores" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand demo" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -s s -l store -d '/path, file:///path, s3://bucket/prefix, az://container/prefix, tusd:/path, tuspy:/path, tusdotnet:/path, node:/path, or a name from the config file [env: TUSLOCK_STORE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l color -d 'When to use colour' -r -f -a "auto\t''
always\t''
never\t''"
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l concurrency -d 'How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l timeout -d 'The time limit for one request [default: 10s]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l config -d 'The config file [env: TUSLOCK_CONFIG] [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l metrics-file -d 'For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command fails' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l audit-log -d 'Append a JSON line to this file before and after each change' -r -F
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l server-user -d 'The servers\' user on disk: a name, uid or uid:gid [default: the owner of uploads/]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l endpoint -d 'The URL of an S3 or Azure service' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l region -d 'The S3 bucket\'s region, if the service does not report it [env: AWS_REGION]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l profile -d 'The AWS profile, which is used even if the environment has keys [default: the store\'s, then AWS_PROFILE]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l s3-conditions -d 'The conditional requests that the S3 store honours [default: auto]' -r -f -a "auto\t'Probe a scratch key before the first change'
delete\t'Conditional PUT and DELETE, as on AWS'
put\t'Conditional PUT only, as on MinIO and Ceph'
none\t'Neither, as on Garage'"
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l metadata-prefix -d 'Where a cloud store keeps the uploads\' info [default: metadata/ beside the locks, or at the top]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l lock-dir -d 'The folder of tusdotnet\'s DiskFileLockProvider; hold needs it [default: the upload folder]' -r
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l json -d 'Print one JSON object per line'
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -s q -l quiet -d 'Print only errors'
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -s v -l verbose -d 'Log each request on stderr'
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l show-secrets -d 'Show metadata and URL values that look like credentials; the audit log never shows them'
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l same-host -d 'Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that'
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l other-hosts -d 'Servers on other hosts use this folder too, although it looks local'
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -l allow-empty -d 'Confirm that this is the store, although no server has left a sign there'
complete -c tuslock -n "__fish_tuslock_using_subcommand completions" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "ls" -d 'List every lock and stop signal, with its state, owner and age'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "uploads" -d 'List and search uploads, locked or not, with their progress and size'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "show" -d 'Explain why an upload is stuck, and what to run next'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "release" -d 'Ask the holder of an upload to release the lock, and wait until the lock is released'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "sweep" -d 'Remove stale locks, stop signals and leftovers'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "prune" -d 'Delete abandoned, unfinished uploads'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "hold" -d 'Keep the servers away from uploads while a command runs, or for a set time'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "unhold" -d 'End a durable hold'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "watch" -d 'Follow the locked uploads as they change'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "serve" -d 'Serve metrics over HTTP; with --sweep-every, also remove stale entries'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "simulate" -d 'Test whether your servers exclude each other, or test tuslock\'s own locking'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "doctor" -d 'Check whether a store is suitable for locking'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "stores" -d 'List the stores of the servers on this host, and those in the config file'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "demo" -d 'See how the main commands work, on a temporary store'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "completions" -d 'Print a completion script for a shell'
complete -c tuslock -n "__fish_tuslock_using_subcommand help; and not __fish_seen_subcommand_from ls uploads show release sweep prune hold unhold watch serve simulate doctor stores demo completions help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
