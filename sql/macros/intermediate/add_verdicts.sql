-- Adds p_value, q_value and verdict to each row of the relation `comparisons`, which must have:
--   k, n              the reports and the reviews under test
--   other_k, other_n  the same counts for the reference (baseline, peers or previous version)
--   test_k, test_other_k, test_other_n
--                     the counts that the test uses: k, other_k and other_n, unless a side is a
--                     mean, for which they are binomial counts with the same mean and variance
--   low, high         the confidence limits of the difference between the two rates
--   is_covered        whether both sides have enough covered days
--   family            the key of the comparisons that are adjusted together
-- The Benjamini-Hochberg procedure limits the false discovery rate in each family to 5%.
create macro add_verdicts(comparisons) as table
    with tested_comparisons as (select * from add_p_values(comparisons)),

    -- Rank only the distinct p-values, because most rows have none and the rows are wide.
    scaled_p_values as (
        select
            family,
            p_value,
            p_value * sum(count(*)) over (partition by family)
            / sum(count(*)) over (partition by family order by p_value) as scaled_p_value
        from tested_comparisons
        where p_value is not null
        group by family, p_value
    ),

    q_values as (
        select
            family,
            p_value,
            min(scaled_p_value) over (partition by family order by p_value desc) as q_value
        from scaled_p_values
    )

    select
        *,
        case
            when not is_covered then 'not covered'
            when q_value <= 0.05 and low > 0 then if(k >= 3, 'worse', 'too few to tell')
            when q_value <= 0.05 and high < 0 then 'better'
            when is_enough(n) and is_enough(other_n) then 'no clear difference'
            else 'too few to tell'
        end as verdict
    from tested_comparisons
    left join q_values using (family, p_value);
