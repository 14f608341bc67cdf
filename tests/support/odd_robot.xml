<!-- Uses the parts of MJCF kinematics that real humanoids happen not to. Angles are degrees. -->
<mujoco model="odd">
  <default>
    <geom type="sphere" size="0.04"/>
    <default class="slanted">
      <joint axis="1 -2 0.5" pos="0.02 0 -0.03"/>
    </default>
  </default>
  <worldbody>
    <body name="base" pos="3 2 1" euler="10 20 30">
      <freejoint/>
      <inertial pos="0.05 -0.02 0.08" mass="4" diaginertia="0.1 0.1 0.1"/>
      <geom/>
      <body name="off_centre" pos="0 0.1 -0.05" quat="0.9 0.1 -0.3 0.2">
        <joint name="off_centre_hinge" axis="0 -1 0" pos="0.03 0.04 0.1" ref="25"/>
        <inertial pos="0 0.01 -0.15" mass="2" diaginertia="0.1 0.1 0.1"/>
        <body name="welded" pos="0.02 0 -0.2" axisangle="1 1 0 40">
          <inertial pos="0.03 0 0" mass="1" diaginertia="0.1 0.1 0.1"/>
          <body name="two_hinges" pos="0 0 -0.15" xyaxes="0 1 0 -1 0 1">
            <joint name="first_of_two" axis="1 1 1" pos="0 0.05 0" ref="-40"/>
            <joint name="second_of_two" axis="0 0.6 -0.8" pos="-0.04 0 0.02"/>
            <inertial pos="0.06 0 -0.02" mass="1" diaginertia="0.1 0.1 0.1"/>
            <body name="welded_tip" pos="0.12 0 0">
              <inertial pos="0 0.02 0" mass="0.2" diaginertia="0.01 0.01 0.01"/>
            </body>
          </body>
        </body>
      </body>
      <body name="three_hinges" pos="0 -0.1 0.2" zaxis="0 1 2">
        <joint name="three_hinges_x" axis="1 0 0"/>
        <joint name="three_hinges_y" axis="0 1 0"/>
        <joint name="three_hinges_z" axis="0 0 1"/>
        <inertial pos="0 0 0.1" mass="1" diaginertia="0.1 0.1 0.1"/>
        <body name="inherits" pos="0 0 0.25" euler="-30 45 100" childclass="slanted">
          <joint name="slanted_hinge"/>
          <geom pos="0.1 0 0"/>
          <geom type="capsule" fromto="0 0 0 0 0.05 0.2" size="0.02"/>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
