//! From a duration for each frame to one frame rate.

use motiondeck_shared::motion::{FPS_RANGE, Motion};
use motiondeck_shared::rotation::{exp, log, slerp};
use motiondeck_shared::skeleton::Skeleton;

use crate::error::{Result, bail};
use crate::motion::Reading;
use crate::motion::human::{POSE_FPS, rate_of};

/// Retiming follows the shortest frame up to this rate, or up to the usual frame's if higher.
const FINE_ENOUGH_FPS: f64 = 120.0;
/// The most frames that retiming makes of each in the file, on average.
const MAX_GROWTH: f64 = 256.0;

/// Gives the motion a rate, and new frames if its own are too uneven for one.
pub fn evenly(
    motion: Motion,
    skeleton: &Skeleton,
    durations: &[f64],
    reading: &mut Reading,
) -> Result<Motion> {
    // The last frame's duration leads nowhere, and DeepMimic ignores it too.
    let steps = &durations[..durations.len() - 1];
    if let Some(frame) =
        steps.iter().position(|step| !(0.0..=1.0 / FPS_RANGE.start()).contains(step))
    {
        bail!("frame {frame} lasts {} s; repair or remove that frame", steps[frame]);
    }
    let mut sorted: Vec<f64> = steps.iter().copied().filter(|&step| step > 0.0).collect();
    sorted.sort_by(f64::total_cmp);
    let Some(&usual) = sorted.get(sorted.len() / 2) else {
        let fps = match durations {
            [0.0] => reading.options.fps.unwrap_or(POSE_FPS),
            [only] => reading.fps(Some(rate_of(*only)))?,
            _ => reading.fps(None)?,
        };
        return Ok(Motion { fps, ..motion });
    };

    let mut times = vec![0.0];
    for (frame, step) in steps.iter().enumerate() {
        times.push(times[frame] + step);
    }
    let count = steps.len() as f64;
    let total = times[steps.len()];
    // How far, in frames, any frame is from where this step would put it.
    let drift = |step: f64| {
        let gaps = times.iter().enumerate().map(|(frame, time)| (time / step - frame as f64).abs());
        gaps.fold(0.0, f64::max)
    };
    let step = if drift(total / count) < 0.05 {
        total / count
    } else if drift(usual) < 1.0 && (usual * count / total - 1.0).abs() < 0.01 {
        reading.notes.add(
            "a few frames last longer or shorter than the rest; played all at the usual rate, \
             which moves none by a whole frame",
        );
        usual
    } else {
        let step = sorted[0].max(usual.min(1.0 / FINE_ENOUGH_FPS));
        let steps = (total / step).round().clamp(1.0, MAX_GROWTH * count) as usize;
        reading.notes.add("its frames last different times; retimed it to an even rate");
        let fps = reading.fps(Some(steps as f64 / total))?;
        return Ok(Motion { fps, ..retimed(&motion, skeleton, &times, steps) });
    };
    Ok(Motion { fps: reading.fps(Some(rate_of(step)))?, ..motion })
}

/// The motion whose frames are at `times`, in so many equal steps from the first to the last.
fn retimed(motion: &Motion, skeleton: &Skeleton, times: &[f64], steps: usize) -> Motion {
    let mut even = Motion { looping: motion.looping, ..Motion::default() };
    let last = times.len() - 1;
    for step in 0..=steps {
        let time = times[last] * (step as f64 / steps as f64);
        let late = times.partition_point(|&start| start <= time).min(last);
        let early = late - 1;
        let gap = times[late] - times[late - 1];
        let share = if gap > 0.0 { ((time - times[early]) / gap) as f32 } else { 1.0 };

        even.root_pos.push(motion.root_pos[early].lerp(motion.root_pos[late], share));
        even.root_rot.push(slerp(motion.root_rot[early], motion.root_rot[late], share));
        let start = even.dof_pos.len();
        let from = motion.dofs(early);
        let to = motion.dofs(late);
        even.dof_pos.extend(from.iter().zip(to).map(|(from, to)| from + (to - from) * share));
        for ball in skeleton.balls() {
            let blended = slerp(exp(&from[ball..]), exp(&to[ball..]), share);
            log(blended).write_to_slice(&mut even.dof_pos[start + ball..]);
        }
    }
    even
}
