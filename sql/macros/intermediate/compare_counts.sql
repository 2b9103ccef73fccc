-- add_verdicts for two binomial counts, k of n against other_k of other_n. Also adds `gap`, the
-- difference between the two rates, and its confidence limits `low` and `high`.
create macro compare_counts(counts) as table
    with gaps as (
        select
            *,
            k as test_k,
            other_k as test_other_k,
            other_n as test_other_n,
            share(k, n) - share(other_k, other_n) as gap,
            gap_low(k, n, other_k, other_n) as low,
            gap_high(k, n, other_k, other_n) as high
        from query_table(counts)
    )

    select * from add_verdicts('gaps');
