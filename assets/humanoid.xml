<!-- The demo robot: 1.70 m tall, X forward, Y left, Z up. The arms' axes are mirrored, so
     equal angles give a symmetric pose. Heels and toes are the edges of the soles. -->
<mujoco model="humanoid">
  <compiler angle="degree" autolimits="true"/>
  <default>
    <joint armature="0.01" damping="1"/>
    <geom type="capsule" contype="1" conaffinity="0" rgba="0.87 0.89 0.92 1"/>
    <default class="left"><geom rgba="0.3 0.65 1 1"/></default>
    <default class="right"><geom rgba="1 0.56 0.3 1"/></default>
    <default class="trim"><geom rgba="0.24 0.27 0.32 1"/></default>
  </default>
  <worldbody>
    <body name="pelvis" pos="0 0 0.95">
      <freejoint name="root"/>
      <geom fromto="0 -0.05 -0.02 0 0.05 -0.02" size="0.095"/>
      <body name="left_hip_yaw_link" childclass="left" pos="0 0.09 -0.07">
        <joint name="left_hip_yaw" axis="0 0 1" range="-60 60"/>
        <geom class="trim" type="sphere" size="0.05"/>
        <body name="left_hip_roll_link">
          <joint name="left_hip_roll" axis="1 0 0" range="-30 60"/>
          <geom class="trim" type="sphere" size="0.05"/>
          <body name="left_thigh">
            <joint name="left_hip_pitch" axis="0 1 0" range="-135 40"/>
            <geom fromto="0 0 -0.03 0 0 -0.37" size="0.065"/>
            <body name="left_shin" pos="0 0 -0.41">
              <joint name="left_knee" axis="0 1 0" range="0 150"/>
              <geom fromto="0 0 -0.02 0 0 -0.35" size="0.048"/>
              <body name="left_ankle_link" pos="0 0 -0.4">
                <joint name="left_ankle_pitch" axis="0 1 0" range="-45 55"/>
                <geom class="trim" type="sphere" size="0.036"/>
                <body name="left_foot">
                  <joint name="left_ankle_roll" axis="1 0 0" range="-30 30"/>
                  <geom type="box" pos="0.045 0 -0.045" size="0.105 0.045 0.025"/>
                  <body name="left_heel" pos="-0.06 0 -0.07"/>
                  <body name="left_toe" pos="0.15 0 -0.07"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_hip_yaw_link" childclass="right" pos="0 -0.09 -0.07">
        <joint name="right_hip_yaw" axis="0 0 1" range="-60 60"/>
        <geom class="trim" type="sphere" size="0.05"/>
        <body name="right_hip_roll_link">
          <joint name="right_hip_roll" axis="1 0 0" range="-60 30"/>
          <geom class="trim" type="sphere" size="0.05"/>
          <body name="right_thigh">
            <joint name="right_hip_pitch" axis="0 1 0" range="-135 40"/>
            <geom fromto="0 0 -0.03 0 0 -0.37" size="0.065"/>
            <body name="right_shin" pos="0 0 -0.41">
              <joint name="right_knee" axis="0 1 0" range="0 150"/>
              <geom fromto="0 0 -0.02 0 0 -0.35" size="0.048"/>
              <body name="right_ankle_link" pos="0 0 -0.4">
                <joint name="right_ankle_pitch" axis="0 1 0" range="-45 55"/>
                <geom class="trim" type="sphere" size="0.036"/>
                <body name="right_foot">
                  <joint name="right_ankle_roll" axis="1 0 0" range="-30 30"/>
                  <geom type="box" pos="0.045 0 -0.045" size="0.105 0.045 0.025"/>
                  <body name="right_heel" pos="-0.06 0 -0.07"/>
                  <body name="right_toe" pos="0.15 0 -0.07"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="waist_yaw_link" pos="0 0 0.1">
        <joint name="waist_yaw" axis="0 0 1" range="-60 60"/>
        <geom class="trim" type="sphere" size="0.05"/>
        <body name="waist_roll_link">
          <joint name="waist_roll" axis="1 0 0" range="-30 30"/>
          <geom class="trim" type="sphere" size="0.05"/>
          <body name="torso">
            <joint name="waist_pitch" axis="0 1 0" range="-25 60"/>
            <geom class="trim" fromto="0 -0.035 0.05 0 0.035 0.05" size="0.088"/>
            <geom fromto="0 -0.045 0.2 0 0.045 0.2" size="0.105"/>
            <body name="chest" pos="0 0 0.34">
              <geom fromto="0 -0.11 -0.03 0 0.11 -0.03" size="0.065"/>
              <body name="neck_yaw_link" pos="0 0 0.06">
                <joint name="neck_yaw" axis="0 0 1" range="-75 75"/>
                <geom class="trim" type="sphere" size="0.04"/>
                <body name="neck">
                  <joint name="neck_pitch" axis="0 1 0" range="-45 50"/>
                  <geom class="trim" fromto="0 0 0 0 0 0.05" size="0.04"/>
                  <body name="head" pos="0.015 0 0.13">
                    <geom type="ellipsoid" size="0.095 0.08 0.115"/>
                    <geom class="trim" type="ellipsoid" pos="0.05 0 0.015" size="0.052 0.062 0.04"
                          contype="0" mass="0"/>
                    <body name="head_top" pos="0 0 0.115"/>
                  </body>
                </body>
              </body>
              <body name="left_shoulder_pitch_link" childclass="left" pos="0 0.19 0">
                <joint name="left_shoulder_pitch" axis="0 -1 0" range="-70 180"/>
                <geom class="trim" type="sphere" size="0.05"/>
                <body name="left_shoulder_roll_link">
                  <joint name="left_shoulder_roll" axis="1 0 0" range="-40 180"/>
                  <geom class="trim" type="sphere" size="0.04"/>
                  <body name="left_upper_arm">
                    <joint name="left_shoulder_yaw" axis="0 0 1" range="-95 100"/>
                    <geom fromto="0 0 -0.03 0 0 -0.27" size="0.04"/>
                    <body name="left_forearm" pos="0 0 -0.29">
                      <joint name="left_elbow" axis="0 -1 0" range="0 150"/>
                      <geom fromto="0 0 -0.02 0 0 -0.23" size="0.033"/>
                      <body name="left_wrist_link" pos="0 0 -0.25">
                        <joint name="left_wrist" axis="0 -1 0" range="-60 60"/>
                        <geom class="trim" type="sphere" size="0.026"/>
                        <body name="left_hand" pos="0 0 -0.08">
                          <geom type="ellipsoid" size="0.04 0.025 0.065"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
              <body name="right_shoulder_pitch_link" childclass="right" pos="0 -0.19 0">
                <joint name="right_shoulder_pitch" axis="0 -1 0" range="-70 180"/>
                <geom class="trim" type="sphere" size="0.05"/>
                <body name="right_shoulder_roll_link">
                  <joint name="right_shoulder_roll" axis="-1 0 0" range="-40 180"/>
                  <geom class="trim" type="sphere" size="0.04"/>
                  <body name="right_upper_arm">
                    <joint name="right_shoulder_yaw" axis="0 0 -1" range="-95 100"/>
                    <geom fromto="0 0 -0.03 0 0 -0.27" size="0.04"/>
                    <body name="right_forearm" pos="0 0 -0.29">
                      <joint name="right_elbow" axis="0 -1 0" range="0 150"/>
                      <geom fromto="0 0 -0.02 0 0 -0.23" size="0.033"/>
                      <body name="right_wrist_link" pos="0 0 -0.25">
                        <joint name="right_wrist" axis="0 -1 0" range="-60 60"/>
                        <geom class="trim" type="sphere" size="0.026"/>
                        <body name="right_hand" pos="0 0 -0.08">
                          <geom type="ellipsoid" size="0.04 0.025 0.065"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
