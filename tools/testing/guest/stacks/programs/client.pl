# SPDX-License-Identifier: GPL-2.0
# client.pl SOCKET ROUNDS: give each memcached that listens there work, then shut it down.
use strict;
use Socket;

my ($path, $rounds) = @ARGV;
$SIG{PIPE} = 'IGNORE';

sub connection {
	for (;;) {
		socket(my $socket, AF_UNIX, SOCK_STREAM, 0) or die "socket: $!";
		return $socket if connect($socket, pack_sockaddr_un($path));
		select(undef, undef, undef, 0.05);
	}
}

my $batch = join('', map { "set k$_ 0 0 3 noreply\r\nabc\r\nincr n$_ 1 noreply\r\n" } 1 .. 100);
for (;;) {
	my @sockets = map { connection() } 1 .. 4;
	for (1 .. $rounds) {
		syswrite($_, "${batch}get k1\r\n") for @sockets;
		last if grep { !sysread($_, my $reply, 4096) } @sockets;
	}
	syswrite($sockets[0], "shutdown\r\n");
	sysread($sockets[0], my $reply, 4096);
}
