-- Adds the p_value of a likelihood-ratio (G) test to each row of the relation `comparisons`. With a
-- continuity correction of 0.25, it tracks Fisher's exact test (mid-p) even at the small counts
-- where the z-test gives false positives. add_verdicts.sql lists the required columns. `pooled` is
-- the rate over both sides, and `excess` is test_k minus its expected value, after the correction.
create macro add_p_values(comparisons) as table
    with deviations as (
        select
            *,
            share(test_k + test_other_k, n + test_other_n) as pooled,
            sign(test_k - pooled * n) * greatest(abs(test_k - pooled * n) - 0.25, 0) as excess
        from query_table(comparisons)
    ),

    test_statistics as (
        select
            * exclude (pooled, excess),
            deviance(pooled * n + excess, pooled * n)
            + deviance((1 - pooled) * n - excess, (1 - pooled) * n)
            + deviance(pooled * test_other_n - excess, pooled * test_other_n)
            + deviance((1 - pooled) * test_other_n + excess, (1 - pooled) * test_other_n) as g
        from deviations
    )

    select
        * exclude (g),
        case
            -- Fewer than 3 reports cannot be significant, and would inflate the other q-values.
            when is_covered and is_comparable(n) and is_comparable(other_n) and k + other_k >= 3
                then two_sided_p_value(sqrt(greatest(g, 0)))
        end as p_value
    from test_statistics;
