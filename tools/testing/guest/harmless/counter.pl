# SPDX-License-Identifier: GPL-2.0
# counter.pl WORKERS FILE: each worker is a process that counts the last digits of some lines.

my ($workers, $path) = @ARGV;
pipe(my $gate, my $opener) or die "pipe: $!";

sub work {
    my ($number) = @_;
    my %seen;
    open(my $file, "<", $path) or die "$path: $!";
    <$file> =~ /(\d)$/ and $seen{$1}++ for 1 .. 300 + $number;
    print join(" ", map { "$_:$seen{$_}" } sort keys %seen), "\n";
}

my @answers = map {
    my $pid = open(my $answer, "-|") // die "fork: $!";
    if (!$pid) {
        # The gate opens once all workers have been started.
        close $opener;
        <$gate>;
        work($_);
        exit;
    }
    $answer;
} 1 .. $workers;
close $opener;
for my $answer (@answers) {
    print <$answer>;
    close $answer or die "a worker ended with status $?";
}
