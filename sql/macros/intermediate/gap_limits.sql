-- The 95% confidence limits of k / n - other_k / other_n (Newcombe's method).
create macro gap_low(k, n, other_k, other_n) as
share(k, n) - share(other_k, other_n) - combine_margins(
    share(k, n) - share_low(k, n), share_high(other_k, other_n) - share(other_k, other_n)
);

create macro gap_high(k, n, other_k, other_n) as -gap_low(other_k, other_n, k, n);
