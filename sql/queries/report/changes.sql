-- One row per app and aspect or problem whose rate changed significantly in the last 7 days.
-- A spike in one aspect lowers every other rate, so 'better' also requires a count under half of
-- the weekly mean of the 12 baseline weeks. The prefix usual_ marks the baseline's values.
-- rising_problems names the problems that increased although their aspect is 'better'.
with changes as (
    select
        app_id,
        'complaints' as kind,
        aspect_id as subject_id,
        if(aspects.is_fallback, 'Nothing specific', aspect_name) as subject_name,
        n_complaints as n,
        usual_n_complaints as usual_n,
        complaint_rate as rate,
        usual_complaint_rate as usual_rate,
        rising_problems,
        verdict
    from weekly_changes
    inner join aspects using (aspect_id, aspect_name)
    where grain = 'last_7_days'
    union all
    select
        app_id,
        'problem',
        problem_id,
        problem_name,
        n_reports,
        usual_n_reports,
        rate,
        usual_rate,
        null,
        verdict
    from problem_changes
    where grain = 'last_7_days'
)

select * from changes
where verdict = 'worse' or (verdict = 'better' and n < usual_n / 12 / 2)
order by verdict desc, abs(rate - usual_rate) desc, app_id asc, subject_id asc
