-- One row per app, aspect, grain and period, with the names of the aspect's problems that increased
-- over their baseline. Feature requests are excluded. k / n is a problem's rate, other_k / other_n
-- its baseline rate, and `gap` their difference.
select
    changes.app_id,
    problems.aspect_id,
    changes.grain,
    changes.period_start,
    string_agg(problems.problem_name, '; ' order by changes.gap desc, problems.problem_id asc)
        as rising_problems
from baseline_tests as changes
inner join problems on changes.subject_id = problems.problem_id
where
    changes.level = 'problem' and changes.segment = 'all' and not problems.is_request
    and is_increasing(changes.verdict, changes.k, changes.n, changes.other_k, changes.other_n)
group by all
